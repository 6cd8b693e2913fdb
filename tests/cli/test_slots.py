"""Several GPUs of one machine, against the stand-in NVML."""

import json
import os
import signal
from datetime import datetime

import pytest
from cli.driver import best, by_cell, fake, wait_for

GRID = ["grid", "--out=out", "--warmup-steps=1", "--measure-steps=10"]
UUIDS = ["GPU-aaaa", "GPU-bbbb", "GPU-cccc", "GPU-dddd"]
SEAT = """
seat = {'gpus': os.environ['CUDA_VISIBLE_DEVICES'], 'cores': sorted(os.sched_getaffinity(0))}
append('seats', json.dumps({'batch': b, **seat}))
"""


def meet(count):
    """Code that goes on only once so many trials have started, which proves that they run at once."""
    return f"until(lambda: len(open('calls').readlines()) >= {count})\n"


@pytest.fixture
def four(nvml):
    nvml("gpu 2 GPU-cccc Stand-in 10000 0 0 0")
    nvml("gpu 3 GPU-dddd Stand-in 10000 0 0 0")
    return nvml


@pytest.fixture
def two_cores():
    """Two cores, and the wrapper that keeps a command to them."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    assert len(cores) == 2, "these tests need two cores"
    return cores, ["taskset", "--cpu-list", ",".join(map(str, cores))]


def seats(here):
    return [json.loads(line) for line in here.lines("seats")]


def ran_alone(trial, trials):
    def span(trial):
        start = datetime.fromisoformat(trial["started_at"].replace("Z", "+00:00")).timestamp()
        return start + 0.002, start + trial["wall_seconds"] - 0.002

    start, end = span(trial)
    return all(other is trial or span(other)[1] < start or end < span(other)[0] for other in trials)


def test_each_gpu_has_a_trial_at_once_and_each_trial_its_own_figures(here, four):
    code = f"""{SEAT}
take_gpu(100 * b, int(seat['gpus'])); {meet(4)}
steps(b, pace=0.1)"""
    report = here.json(*GRID, "--gpus=all", "--batch=8..64", "--workers=0", "--confirm=0", *fake(code))
    given = {seat["batch"]: seat["gpus"] for seat in seats(here)}
    assert sorted(given.values()) == ["0", "1", "2", "3"] and best(report) == (64, 0)
    first = [trial for trial in here.trials() if trial["purpose"] == "search"]
    assert {trial["batch_size"]: trial["peak_vram_mb"] for trial in first} == {b: 100 * b for b in given}
    assert all(trial["side_by_side"] and trial["gpu_uuid"] in UUIDS for trial in first)


def test_each_slot_has_its_own_core_near_its_gpu(here, nvml, two_cores):
    (low, high), wrapper = two_cores
    nvml(f"near 0 {high}")
    nvml(f"near 1 {low}")
    code = SEAT + meet(2) + "steps()"
    here.run(*GRID, "--gpus=0,1", "--batch=8,16", "--workers=0", "--confirm=0", *fake(code), wrapper=wrapper)
    expected = {"GPU-aaaa": [high], "GPU-bbbb": [low]}
    assert {UUIDS[int(seat["gpus"])]: seat["cores"] for seat in seats(here)[:2]} == expected
    assert {trial["gpu_uuid"]: trial["cores"] for trial in here.trials()[:2]} == expected


def test_hungry_cells_confirmations_and_the_soak_run_alone_on_all_cores(here, four, two_cores):
    cores, wrapper = two_cores
    options = ["--gpus=all", "--batch=8..32", "--workers=0,1,4", "--confirm=1", "--soak=1"]
    here.run(*GRID, *options, *fake("time.sleep(0.2); steps()"), wrapper=wrapper)
    trials = here.trials()
    alone = [trial for trial in trials if trial["num_workers"] == 4 or trial["purpose"] != "search"]
    assert {trial["purpose"] for trial in alone} >= {"search", "confirmation", "soak"}
    assert all(ran_alone(trial, trials) and sorted(trial["cores"]) == cores for trial in alone)
    assert sum(trial.get("side_by_side", False) for trial in trials) == 6 == len(trials) - len(alone)


def test_a_failure_that_neighbours_may_have_caused_is_tried_again_alone(here, nvml):
    code = "b == 16 and attempt == 1 and os.kill(os.getpid(), 9); steps(b)"
    report = here.json(*GRID, "--gpus=all", "--batch=8,16", "--workers=0", "--confirm=0", *fake(code))
    first, second = (trial for trial in here.trials() if trial["batch_size"] == 16)
    assert "other settings" in first["disturbed"] and "side_by_side" not in second and best(report) == (16, 0)


def test_ranks_get_groups_of_the_gpus_that_are_visible(here, four):
    here.env["CUDA_VISIBLE_DEVICES"] = "3,2,1,0"
    options = ["--gpus=all", "--gpus-per-trial=2", "--batch=8,16", "--workers=0", "--confirm=0"]
    here.run(*GRID, *options, *fake(SEAT + meet(2) + "steps()"))
    assert {seat["gpus"] for seat in seats(here)} == {"3,2", "1,0"}


def test_tune_finds_the_best_and_an_oom_rules_out_the_rest(here, four):
    code = "b > 64 and die(CUDA_OOM); steps(10 * b)"
    report = here.json("tune", *GRID[1:], "--gpus=all", "--batch=8..65536", "--workers=0,1", *fake(code))
    assert best(report) == (64, 0) and max(here.calls())[0] <= 4096
    assert any(trial.get("side_by_side") for trial in here.trials())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_ends_every_slot_and_resume_goes_on(here, four, number):
    code = "os.path.exists('go') or hang(); steps(b)"
    parent = here.start(*GRID, "--gpus=all", "--batch=8..256", "--workers=0", "--confirm=0", *fake(code))
    wait_for(lambda: len(here.lines("hanging")) == 4)
    parent.send_signal(number)
    assert parent.wait(60) in (128 + number, -number)
    wait_for(lambda: not here.survivors())
    assert here.trials() == []
    (here.path / "go").touch()
    assert [cell["status"] for cell in by_cell(here.json("resume", "out")).values()] == ["SUCCESS"] * 6


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--gpus=all", "--gpus 0,1,2 for Stand-in"),
        ("--gpus=0,7", "`7`"),
        ("--gpus=0,GPU-aa", "twice"),
        ("--gpus=0,1,2 --gpus-per-trial=2", "groups of 2"),
        ("--gpus=0 --slurm", "--slurm-gpus"),
        ("--slurm-jobs=2", "add --slurm"),
        ("--slurm --slurm-time=30", "30m"),
        ("--slurm --sbatch=--array=1-3", "--array"),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(here, four, options, said):
    four("gpu 3 GPU-dddd Another 10000 0 0 0")
    assert said in here.run(*GRID, *options.split(), *fake(), code=2).stderr
    assert not (here.path / "out").exists()
