"""The fork server refuses what it would change, and runs the rest as `python` would."""

import json
import os
import subprocess
import sys

import pytest
from probe.harness import Server, environment, wait_for

SET_THREADS = "import os; os.environ['OMP_NUM_THREADS'] = '2'\n"


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(source)


@pytest.mark.parametrize(
    ("argv", "files", "reason"),
    [
        (["a.py"], {"a.py": "import json"}, "does not import torch"),
        (["a.py"], {"a.py": SET_THREADS + "import torch"}, "a.py changes its environment"),
        (["a.py"], {"a.py": "import sys; sys.path.insert(0, 'x'); import torch"}, "sys.path.insert"),
        (["a.py"], {"a.py": "import b, torch", "b.py": SET_THREADS}, "b.py changes"),
        (["a.py"], {"a.py": f"def up():\n {SET_THREADS}up()\nimport torch"}, "a.py changes"),
        (["a.py"], {"a.py": "import yaml; yaml.safe_load(''); import torch"}, "calls yaml.safe_load"),
        (["-m", "p.a"], {"p/__init__.py": "from . import b", "p/b.py": SET_THREADS, "p/a.py": ""}, "b.py"),
        (["a.py"], {"a.py": "import torch ("}, "cannot be read"),
        (["missing.py"], {}, "cannot be read"),
        (["-O", "a.py"], {"a.py": "import torch"}, "-O"),
        (["-c", "import torch"], {}, "-c"),
        (["-m", "torch.distributed.run", "a.py"], {}, "process of its own"),
    ],
)
def test_it_says_why_it_will_not_fork(tmp_path, argv, files, reason):
    write(tmp_path, files)
    server = Server(tmp_path, argv)
    assert server.greeting["ready"] is False
    assert reason in server.greeting["reason"]
    assert server.close() == 0


def planned(folder, files):
    write(folder, files)
    source = (
        "import json; from orchestrate_probe.forkserver import command, plan\n"
        "print(json.dumps([name for name, _ in plan.libraries(command.parse(['a.py']))]))"
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", source], cwd=folder, env=environment()))


def test_libraries_are_found_through_the_users_modules(tmp_path):
    files = {"a.py": "import numpy\nfrom p.q import b", "p/q/b.py": "", "timm.py": "import torch.nn"}
    (tmp_path / "p").mkdir()
    files["p/q/b.py"] = "import timm"
    assert planned(tmp_path, files) == ["numpy", "torch.nn", "torch._dynamo"]


@pytest.mark.parametrize(("variable", "more"), [("HF_HOME", ["torch._dynamo"]), ("TORCH_LOGS", [])])
def test_a_library_after_a_change_of_environment_is_left_to_the_script(tmp_path, variable, more):
    source = f"import os, torch\nos.environ['{variable}'] = 'x'\nimport transformers"
    assert planned(tmp_path, {"a.py": source}) == ["torch", *more]


def test_a_module_of_the_users_is_never_run_in_the_server_or_hidden_by_it(tmp_path):
    write(tmp_path, {"a.py": "import torch, sympy", "sympy.py": "open('ran', 'w')"})
    server = Server(tmp_path, ["a.py"])
    server.close()
    assert "sympy.py has the name of a module" in server.greeting["reason"]
    assert not (tmp_path / "ran").exists()


WITNESS = """
import atexit, json, sys
atexit.register(print, "bye")
spec = __spec__ and __spec__.name
print(json.dumps([__name__, __file__, __package__, spec, sys.argv, sys.path, sys.stdin.read()]), flush=True)
sys.exit(3)
"""


@pytest.mark.parametrize("argv", [["job/a.py", "-x", "1"], ["-u", "-m", "job.a", "-x"]])
def test_a_trial_sees_what_a_plain_start_would(probe, argv):
    write(probe.folder, {"job/a.py": WITNESS})
    plain = subprocess.run(
        [probe.process.args[0], *argv], cwd=probe.folder, env=environment(), input=b"", capture_output=True
    )
    assert probe.run(argv, expect=3).log == plain.stdout.decode()


def test_a_traceback_starts_at_the_script(probe):
    trial = probe.script("raise ValueError('mine')", expect=1)
    assert "script_" in trial.log.splitlines()[1]
    assert trial.log.endswith("ValueError: mine\n")


def test_trials_draw_different_random_numbers(probe):
    script = probe.folder / "unseeded.py"
    script.write_text("""
import random, numpy, torch
drawn = dict(a=random.random(), b=numpy.random.rand(), c=torch.rand(1).item())
from toy import tell
tell(**drawn)
""")
    first, second = probe.run([script]).told, probe.run([script]).told
    assert [first[key] != second[key] for key in "abc"] == [True] * 3


def test_a_trial_has_a_group_of_its_own_under_a_guardian_that_is_reaped(probe):
    trial = probe.script("""
        links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        leaked = [link for link in links if "socket:" in link or "pipe:" in link]
        tell(leads=os.getpgrp() == os.getpid(), parent=os.getppid(), session=os.getsid(0), leaked=leaked)
    """)
    assert trial.told == {"leads": True, "parent": trial.guardian, "session": trial.guardian, "leaked": []}
    wait_for(lambda: not os.path.exists(f"/proc/{trial.guardian}"))


def test_a_forked_trial_is_guarded(probe):
    (probe.folder / "best.pt").write_text("mine")
    probe.script("torch.save(1, 'best.pt'); assert torch.load('best.pt') == 1")
    assert (probe.folder / "best.pt").read_text() == "mine"
