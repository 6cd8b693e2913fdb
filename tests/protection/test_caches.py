"""Libraries' caches fill once. What the script builds for itself stays in the run's folder."""

import pytest
from cli.driver import words_of
from protection.jobs import ONE, files_of, listed, log_of, python, write
from protection.machines import LANDLOCK, PYTHON_ONLY, ROOT, WITH_OVERLAY

MACHINES = {"root": ROOT, "user": WITH_OVERLAY["ordinary user"], "landlock": LANDLOCK, "python": PYTHON_ONLY}
TWO = ["grid", "--batch=8,16", *ONE[2:]]
FILL = """if True:
    os.environ["HF_HOME"] = "../moved"
    sys.path.append(".")
    import module
    for path in PATHS:
        if not os.path.exists(path):
            print("filling", path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path + ".part", "w").write("weights")
            os.replace(path + ".part", path)
    os.remove("../home/.cache/torch/hub/old")
"""


@pytest.mark.parametrize("machine", MACHINES)
def test_a_librarys_cache_fills_once_and_loses_nothing(here, machine):
    write(here.path, {"project/module.py": "", "home/.cache/torch/hub/old": "precious"})
    here.env.update(HOME=str(here.path / "home"), XDG_CACHE_HOME=str(here.path / "home/.cache"))
    paths = ["../home/.cache/torch/hub/new", "../home/.triton/cache/k", "../moved/hub/a", "hub/models--a/b"]
    project = here.path / "project"
    report = here.json(
        *TWO, *python(FILL.replace("PATHS", str(paths))), wrapper=MACHINES[machine], cwd=project
    )
    assert log_of(project).count("filling") == len(paths)
    assert [(project / path).read_text() for path in paths] == ["weights"] * len(paths)
    assert list(project.glob("__pycache__/module.*.pyc"))
    assert (here.path / "home/.cache/torch/hub/old").read_text() == "precious"
    assert listed(report, here.path) == {("home/.cache/torch/hub/old", "delete")}


@pytest.mark.parametrize("machine", ["root", "python"])
def test_the_scripts_own_cache_is_never_kept(here, machine):
    here.env["TRITON_CACHE_DIR"] = str(here.path)
    code = "os.path.exists('cache/data.pkl'); os.mkdir('cache'); open('cache/data.pkl', 'w').write('x')"
    result = here.run(*TWO, *python(code), wrapper=MACHINES[machine])
    assert files_of(here.path) == {} and "once by itself" not in words_of(result)


def test_a_start_that_building_makes_slow_is_explained_once(here):
    code = "import time; time.sleep(5.2 * (sys.argv[2] == '8')); open('tokens.bin', 'w').write('x')"
    words = " ".join(here.run(*TWO, *python(code)).stderr.split())
    assert words.count("once by itself") == 1 and "tokens.bin" in words
