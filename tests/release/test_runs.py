"""The run folders of release f5bf001 open and resume."""

import json
import shutil

import pytest
from cli.driver import ROOT, best
from release.stored import NAMES, edit, unpack


def adopt(here, name):
    """Unpacks the run as if this machine's CPU had measured it."""
    out = unpack(name, here.path)
    manifest = json.loads((out / "run.json").read_text())
    if not manifest["hardware"]["gpus"]:
        here.env["CUDA_VISIBLE_DEVICES"] = ""
    env = {**here.env, "ORCHESTRATE_WORKER": "false"}
    machine = here.json("doctor", "--python=./missing", env=env)["hardware"]
    cores = f"{machine['usable_cores']} core{'s' * (machine['usable_cores'] > 1)}"
    manifest["identity"]["traits"]["the CPU"] = f"{cores} of {machine['cpu'] or 'an unknown CPU'}"
    edit(out / "run.json", identity=manifest["identity"])


def contents(here):
    return {path.name: path.read_text() for path in here.trial_files()}


def resume(here, *options, code=0):
    """Returns the report, and the cells that ran. The release's files must stay as they are."""
    before = contents(here)
    done = here.run("resume", "out", "--format=json", *options, code=code)
    assert "damaged" not in done.stderr and before.items() <= contents(here).items()
    new = [trial for trial in here.trials() if f"{trial['id']}.json" not in before]
    return json.loads(done.stdout), {(trial["batch_size"], trial["num_workers"]) for trial in new}


@pytest.mark.parametrize("name", NAMES)
def test_every_trial_is_read(here, name):
    unpack(name, here.path)
    done = here.run("report", "out", "--format=json", code=None)
    assert done.returncode in (0, 1) and "damaged" not in done.stderr
    report, stored = json.loads(done.stdout), {trial["id"]: trial for trial in here.trials()}
    if "batches" in report:
        assert {row["batch_size"] for row in report["batches"]} == {t["batch_size"] for t in stored.values()}
        return
    assert report["trials_run"] == len(stored)
    for cell in report["trials"]:
        if len(cell["trial_ids"]) == 1:
            trial = stored[cell["trial_ids"][0]]
            assert all(cell[key] == trial[key] for key in ("status", "cause", "error", "ips", "peak_vram_mb"))
            assert bool(cell["advice"]) == bool(trial["cause"])


@pytest.mark.parametrize(
    ("name", "answer"), [("grid", (64, 4)), ("axis", (32, 1)), ("soak", (16, 1)), ("failures", (1, 0))]
)
def test_a_finished_run_gives_its_answer_and_measures_no_new_cell(here, nvml, name, answer):
    adopt(here, name)
    known = {(trial["batch_size"], trial["num_workers"]) for trial in here.trials()}
    report, ran = resume(here)
    assert best(report) == answer and ran <= known


def test_a_tuned_run_gives_its_answer(here, nvml):
    adopt(here, "tune")
    assert best(resume(here)[0]) == (64, 3)


@pytest.mark.parametrize(
    ("name", "options", "missing"),
    [
        ("unfinished", [], {(16, 0), (32, 0)}),
        ("unfinished", ["--no-prune"], {(16, 0), (32, 0), (64, 0), (128, 0), (128, 1)}),
        ("budget", ["--budget=1h"], {(8, 0), (32, 0)}),
        ("slower", ["--retry-failed"], {(64, 4)}),
        ("pytorch", ["--batch=16..64", "--workers=0"], {(64, 0)}),
        ("worker", ["--batch=4..16"], {(16, 0)}),
    ],
)
def test_resume_runs_only_what_is_missing(here, nvml, name, options, missing):
    adopt(here, name)
    report, ran = resume(here, *options)
    assert ran == missing and report["cells_missing"] == 0 and report["best"]


def test_vram_resumes(here, nvml):
    adopt(here, "vram_unfinished")
    report, ran = resume(here)
    assert (ran, report["largest_batch"], report["per_sample_mb"]) == ({(16, 0), (32, 0)}, 32, 100)


def test_validate_resumes(here, nvml):
    adopt(here, "validate_unfinished")
    report, ran = resume(here)
    assert (ran, report["training"]["epochs"], report["failed"]) == ({(64, 0)}, 2, [128])


def test_a_changed_job_is_still_noticed(here, nvml):
    adopt(here, "grid")
    (here.path / "train.py").write_text("# edited")
    nvml("gpu 0 GPU-aaaa Other 10000 0 0 0")
    said = here.run("resume", "out", "--measure-steps=9", code=2).stderr
    assert all(change in said for change in ("train.py", "Other", "--measure-steps"))


def test_a_run_of_a_real_gpu_opens_whole(here):
    shutil.copytree(ROOT / "tests/fixtures/v1", here.path / "out")
    done = here.run("report", "out", "--format=json")
    report = json.loads(done.stdout)
    assert "damaged" not in done.stderr and report["trials_run"] == len(here.trial_files())
    cells = [(cell["batch_size"], cell["status"]) for cell in report["trials"]]
    assert cells == [(128, "SUCCESS"), (64, "SUCCESS"), (256, "OOM"), (512, "SKIPPED")]
    assert round(report["best"]["ips"]) == 4372
