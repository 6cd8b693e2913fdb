"""Where namespaces are refused, the run says what is not covered before anything can be lost."""

import json
import sys
import tempfile
from pathlib import Path

import pytest
from cli.driver import words_of
from protection.jobs import ONE, files_of, listed, python, write
from protection.machines import LANDLOCK, PYTHON_ONLY, ROOT, SCRIPTS

WRAPPER = {"out/best.pt": "precious", "train.sh": 'rm -rf out; mkdir -p out; "$@"'}


def warning_of(result):
    """The one line about protection, which comes before the first trial's."""
    lines = result.stderr.splitlines()
    (at,) = [at for at, line in enumerate(lines) if "refuses" in line]
    assert not any("samples/s" in line for line in lines[:at])
    return lines[at]


def test_landlock_closes_a_temporary_folder_that_the_project_links_to(here):
    write(here.path, {"tmp/out/best.pt": "precious"})
    with tempfile.TemporaryDirectory(dir="/var/tmp") as project:
        Path(project, "link").symlink_to(here.path / "tmp/out")
        here.env["TMPDIR"] = str(here.path / "tmp")
        code = "os.system('rm li*/*')"
        result = here.run(*ONE, *python(code), wrapper=LANDLOCK, cwd=project)
    assert (here.path / "tmp/out/best.pt").exists() and "/dev/shm" in words_of(result)


def test_landlock_stops_a_wrapper_from_deleting(here):
    write(here.path, WRAPPER)
    before = files_of(here.path)
    result = here.run(*ONE, "--", "bash", "train.sh", *python()[1:], wrapper=LANDLOCK)
    assert files_of(here.path) == before
    assert "train.sh" in warning_of(result) and "Permission denied" in warning_of(result)


def test_without_landlock_the_warning_names_the_wrapper_as_unprotected(here):
    write(here.path, WRAPPER)
    result = here.run(*ONE, "--", "bash", "train.sh", *python("open('new', 'w')")[1:], wrapper=PYTHON_ONLY)
    assert "train.sh" in warning_of(result) and "real files" in warning_of(result)
    assert "diverted: new" in words_of(result) and "untouched" not in words_of(result)


def test_a_trial_that_landlock_stops_is_told_the_way_out(here):
    result = here.run(*ONE, "--", "sh", "-c", "echo {batch} {workers} > train.log", wrapper=LANDLOCK, code=1)
    assert "{scratch}" in words_of(result) and not (here.path / "train.log").exists()


def test_forked_trials_are_under_landlock(here):
    script = (SCRIPTS / "train.py").read_text()
    script = script.replace('rm -r old") == 0', 'rm -r old") != 0').replace("check=True", "check=False")
    write(
        here.path,
        {"out/best.pt": "", "old/ck.pt": "", "train.py": script.replace('load("out/best', 'load("out/last')},
    )
    before = files_of(here.path)
    options = ["--batch=8,16,32", "--workers=1", *ONE[3:], "--out=runs/job"]
    here.run("grid", *options, "--", sys.executable, "train.py", wrapper=LANDLOCK)
    trials = here.trials("runs/job")
    assert {(trial["status"], trial["forked"]) for trial in trials} == {("SUCCESS", False), ("SUCCESS", True)}
    assert files_of(here.path) == before


def test_the_python_guards_changes_are_listed(here):
    write(here.path, {"a": "old", "b": "", "c/d": ""})
    code = "open('a', 'w').close(); os.rename('b', 'b2'); import shutil; shutil.rmtree('c')"
    report = here.json(*ONE, *python(code), wrapper=PYTHON_ONLY)
    assert listed(report, here.path) == {("a", "write"), ("b", "delete"), ("b2", "write"), ("c", "delete")}


@pytest.mark.parametrize(
    ("machine", "protection"), [(ROOT, "overlay"), (LANDLOCK, "landlock"), (PYTHON_ONLY, "python")]
)
def test_doctor_says_which_protection_the_machine_gives(here, machine, protection):
    result = here.run("doctor", "--format=json", "--python=/nonexistent", wrapper=machine, code=None)
    assert json.loads(result.stdout)["protection"]["level"] == protection
