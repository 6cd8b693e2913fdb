"""Each kind of job is tuned as it is, its answer is applied as printed, and a plain run is watched."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from knobs.answer import apply, run_plainly
from knobs.kinds import KINDS

JOBS = Path(__file__).with_name("jobs")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = shutil.copytree(JOBS, tmp_path_factory.mktemp("knobs") / "jobs")
    subprocess.run([sys.executable, "tiny_lm.py"], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.slow
@pytest.mark.first
@pytest.mark.parametrize("kind", KINDS)
def test_the_answer_works_as_printed(here, jobs, kind):
    line, where, name = KINDS[kind]
    shutil.copytree(jobs, here.path, dirs_exist_ok=True)
    here.env.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    command = shlex.split(line)
    options = [
        "--batch=8,16",
        "--workers=0",
        "--warmup-steps=2",
        "--measure-steps=5",
        "--no-checks",
        "--out=out",
    ]
    table = here.run("tune", *options, "--", *command).stdout
    report = here.json("report", "out")
    assert all((here.path / job.name).read_bytes() == job.read_bytes() for job in JOBS.glob("*.*"))
    assert (report["changes"][0]["where"], report["changes"][0]["name"]) == (where, name)
    assert not any(trial.get("discarded") for trial in here.trials())
    assert report["not_scouted"] in (None, "disagrees"), "only a busy machine may cost further starts"

    seen = run_plainly(apply(table, command, here.path), here.path, here.env)
    assert seen["batch"] == report["best"]["batch_size"]
    assert seen["effective_batch"] == report["effective_batch"]["to"]
