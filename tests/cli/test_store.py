"""A run folder is never misread, mixed or overwritten."""

import json
import sys

import pytest
from cli.driver import FAKE_TRIAL, best, fake

GRID = ["grid", "--batch=8,16", "--workers=0", "--confirm=0", "--out=out"]


@pytest.fixture
def script(here):
    """A job with a script, a module that it imports, and a config file."""
    (here.path / "train.py").write_text("import model\n" + FAKE_TRIAL.read_text())
    (here.path / "model.py").write_text("")
    (here.path / "job.yaml").write_text("lr: 1")
    return ["--", sys.executable, "train.py", "steps()", "--config=job.yaml"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "",
        lambda text: "\0" * 500,
        lambda text: "[]",
        lambda text: '{"format_version": 1}',
        lambda text: text.replace("SUCCESS", "OOM"),
    ],
)
def test_a_damaged_trial_gives_one_warning_and_a_rerun_and_is_kept(here, damage):
    first = here.json(*GRID, *fake())
    victim = here.trial_files()[0]
    victim.write_text(broken := damage(victim.read_text()))
    assert f"{victim.name} is damaged" in here.run("report", "out").stderr
    assert f"{victim.name} is damaged" in here.run("resume", "out").stderr
    again = here.run("resume", "out", "--format=json")
    assert "damaged" not in again.stderr and best(json.loads(again.stdout)) == best(first)
    assert len(here.calls()) == 3 and victim.read_text() == broken


@pytest.mark.parametrize("name", ["run.json", "trials/b8-w0-t1.json"])
def test_a_newer_format_is_refused_by_name(here, name):
    here.run(*GRID, *fake())
    (here.path / "out" / name).write_text('{"format_version": 99, "all": "new"}')
    for command in (["report", "out"], ["resume", "out"], [*GRID, *fake()]):
        assert f"{name} has format version 99" in here.run(*command, code=2).stderr


def test_a_damaged_manifest_loses_no_trial(here):
    here.run(*GRID, *fake())
    (here.path / "out/run.json").write_text("{")
    assert "--accept-changes" in here.run("resume", "out", code=2).stderr
    here.run(*GRID, *fake(), code=2)
    here.run(*GRID, "--accept-changes", *fake())
    assert len(here.calls()) == 2


@pytest.mark.parametrize("name", ["train.py", "model.py", "job.yaml"])
def test_an_edited_file_is_named_and_can_be_accepted(here, script, name):
    here.run(*GRID, *script)
    with (here.path / name).open("a") as file:
        file.write("\n# edited")
    said = here.run("resume", "out", code=2).stderr
    assert f"the contents of {name} have changed" in said and "--fresh" in said
    here.run("resume", "out", "--accept-changes")
    here.run("resume", "out")
    assert len(here.calls()) == 2


def test_an_edit_during_the_run_stops_it(here, script):
    script[3] = "b == 32 and append('model.py', '# edited'); steps()"
    assert "model.py changed during the run" in here.run(*GRID, "--batch=8..32", *script, code=2).stderr
    assert len(here.trials()) == 2


def test_a_file_that_the_job_writes_is_no_config(here):
    (here.path / "metrics.json").write_text("{}")
    command = [*GRID, *fake("append('metrics.json', 'x'); steps()"), "metrics.json"]
    assert here.json(*command) == here.json(*command)


def test_a_new_command_or_measuring_option_is_named_and_fresh_deletes_nothing(here):
    here.run(*GRID, *fake())
    stored = {path.name: path.read_text() for path in here.trial_files()}
    assert "the command was" in here.run(*GRID, *fake("steps(5)"), code=2).stderr
    assert "--measure-steps was `not set`" in here.run(*GRID, "--measure-steps=9", *fake(), code=2).stderr
    assert here.json(*GRID, "--fresh", *fake("steps(5)"))["best"]["ips"] == pytest.approx(5)
    assert {path.name: path.read_text() for path in here.trial_files("out/earlier/1")} == stored
    assert here.json("report", "out/earlier/1")["best"]["ips"] == pytest.approx(100)


def test_fresh_leaves_no_page_of_the_earlier_job(here):
    here.run(*GRID, *fake())
    page = (here.path / "out/report.html").read_text()
    here.run(*GRID, "--fresh", "--batch=8..32", *fake("die('ModuleNotFoundError: nothing')"), code=1)
    assert (here.path / "out/earlier/1/report.html").read_text() == page
    assert not (here.path / "out/report.html").exists()


def test_another_gpu_of_the_same_model_is_the_same_hardware(here, nvml):
    here.run(*GRID, *fake())
    here.env["CUDA_VISIBLE_DEVICES"] = "1"
    here.run("resume", "out")
    nvml("gpu 1 GPU-bbbb Other 10000 0 0 0")
    assert "the GPU was `Stand-in (10 GiB)` and is now `Other" in here.run("resume", "out", code=2).stderr


def test_a_folder_with_no_success_accepts_any_change(here):
    here.run(*GRID, *fake("die(CUDA_OOM)"), code=1)
    assert [cell["status"] for cell in here.json(*GRID, *fake())["trials"]] == ["SUCCESS"] * 2


def test_secrets_stay_out_of_the_folder_and_still_reach_the_trial(here):
    secret = here.env["HF_TOKEN"] = "hf_0123456789abcdef"
    code = """
assert sys.argv[2][8:] == os.environ['HF_TOKEN']
print(os.environ); b == 16 and die(sys.argv[2]); steps()"""
    here.run(*GRID, *fake(code), f"--token={secret}")
    here.run("resume", "out", "--batch=4")
    assert [trial["status"] for trial in here.trials()] == ["SUCCESS", "CRASH", "SUCCESS"]
    assert not [path for path in here.path.glob("out/**/*") if path.is_file() and secret in path.read_text()]
    del here.env["HF_TOKEN"]
    assert "export HF_TOKEN" in here.run("resume", "out", code=2).stderr
