"""Unedited PyTorch scripts under the real binary. The probe's own cases are in tests/probe."""

import re
import sys
from pathlib import Path

import pytest
from cli.driver import OLDEST_PYTHON, codes, wait_for

SCRIPT = """
import atexit, signal, sys, time
{before}
import torch
from torch.utils.data import DataLoader
atexit.register(lambda: torch.save(1, "at_exit.pt"))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
open("best.pt", "w").write("overwritten")
for batch in {batches}:
    {body}
    model(batch).square().mean().backward()
    optimizer.step()
"""
LOADER = "DataLoader(torch.rand(100_000, 4), batch_size={}, num_workers=1, persistent_workers=True)"
FIXED = ["--warmup-steps=3", "--measure-steps=10", "--confirm=0", "--out=out"]


@pytest.fixture
def train(here):
    def write(batches=None, before="", body="time.sleep(0.02)"):
        (here.path / "best.pt").write_text("precious")
        script = SCRIPT.format(before=before, batches=batches or LOADER.format(5), body=body)
        (here.path / "train.py").write_text(script)
        return ["--", sys.executable, "train.py"]

    return write


@pytest.fixture
def train_on_oldest(train):
    """For tests that need many starts, and any torch: the oldest reaches its first step in half the time."""
    return lambda *args, **parts: ["--", OLDEST_PYTHON, *train(*args, **parts)[2:]]


def test_a_script_is_tuned_as_it_stands_and_harms_nothing(here, train):
    table = here.run("grid", "--batch=8,64", "--workers=0,1", *FIXED, *train()).stdout
    trials = here.trials()
    assert {(trial["batch_size"], trial["num_workers"], trial["cause"]) for trial in trials} == {
        (8, 0, None),
        (8, 1, None),
        (64, 0, None),
        (64, 1, None),
        (5, 1, None),
    }
    assert [trial["forked"] for trial in trials[:4]] == [False, True, True, True]
    assert any(
        not trial["forked"]
        for trial in trials
        if table.startswith(f"Switch to batch 64, {trial['num_workers']} ")
    )
    words = " ".join(table.split())
    assert "times as fast as your batch 5, 1 worker" in words
    assert "best.pt" in words.partition("were diverted: ")[2].partition(" note: ")[0]
    assert "\n+++ train.py\n" in table and "batch_size=64" in table.partition("\n+for ")[2]
    assert "the last batch" in words.partition("Checked: It passed")[2].partition(".")[0]
    assert "evaluation" not in words
    assert (here.path / "best.pt").read_text() == "precious" and not (here.path / "at_exit.pt").exists()


def test_with_placeholders_the_command_is_what_to_paste(here, train):
    command = [*train(LOADER.format("int(sys.argv[1])")), "{batch}"]
    report = here.json("grid", "--batch=64", "--workers=2", "--axis=prefetch=3", *FIXED, *command)
    loader, command = report["paste"].splitlines()
    assert loader.startswith("DataLoader(..., num_workers=2, prefetch_factor=3)  # at train.py:")
    assert command == f"{sys.executable} train.py 64"
    assert report["facts"]["prefetch"] == 3


def test_a_grid_whose_cells_all_run_the_same_thing_is_stopped_and_not_ranked(here, train):
    command = [*train(), "--ignored={batch}", "--also={workers}"]
    report = here.json("grid", *FIXED, *command, code=1)
    assert report["best"] is None and "every setting ran the same thing" in report["reason"]
    assert [cell["batch_size"] for cell in report["trials"]] == [5, 5, 5]


def test_a_script_with_no_loader_needs_a_placeholder(here, train_on_oldest):
    command = train_on_oldest("iter(lambda: torch.rand(int([*sys.argv, 5][1]), 4), None)")
    said = here.run("grid", *FIXED, *command, code=1).stderr
    assert "--batch-size {batch}" in said and said.count("CRASH") == 1
    report = here.json("grid", "--batch=8,64", "--workers=0", *FIXED, *command, "{batch}")
    assert report["paste"].endswith("train.py 64")


@pytest.mark.parametrize("mode", ["grid", "tune"])
def test_a_script_with_no_loader_is_not_tried_with_workers_unasked(here, train_on_oldest, mode):
    command = train_on_oldest("iter(lambda: torch.rand(int(sys.argv[1]), 4), None)")
    report = here.json(mode, "--batch=8,64", *FIXED, *command, "{batch}")
    cells = [(cell["batch_size"], cell["num_workers"], cell["asked"]) for cell in report["trials"]]
    assert cells == [(64, 0, None), (8, 0, None)]
    assert "workers_changed" not in codes(report)
    ran = len(here.trials())
    assert here.json("resume", "out")["trials"] == report["trials"] == here.json("report", "out")["trials"]
    assert len(here.trials()) == ran


def test_a_forked_trial_shows_the_host_memory_of_a_plain_one(here, train):
    here.run("grid", "--batch=8..32", "--workers=0", "--baseline=8,0", *FIXED, *train())
    memory = {trial["forked"]: trial["peak_ram_mb"] for trial in here.trials()}
    assert memory[True] == pytest.approx(memory[False], rel=0.15)


def test_a_script_that_sets_its_threads_first_is_not_forked(here, train_on_oldest):
    command = train_on_oldest(before="import os; os.environ['OMP_NUM_THREADS'] = '1'")
    done = here.run("grid", "--batch=8..32", "--workers=1", "--baseline=8,1", *FIXED, *command)
    assert "each trial starts a new interpreter" in done.stderr
    assert [trial["forked"] for trial in here.trials()] == [False] * 4


def test_a_plain_start_that_disagrees_turns_forking_off(here, train_on_oldest):
    is_forked = "b'forkserver' in open('/proc/self/cmdline', 'rb').read()"
    command = train_on_oldest(body=f"time.sleep(0.01 if {is_forked} else 0.05)")
    done = here.run("grid", "--batch=8..32", "--workers=0", "--baseline=8,0", *FIXED, *command)
    assert "forking is off" in done.stderr
    assert all(cell["avg_batch_cost"] > 0.05 for cell in here.json("report", "out")["trials"])


def test_kill_9_leaves_neither_a_forked_trial_nor_its_server(here, train):
    note = "import os; print('pids', os.getpid(), os.getppid())"
    command = train(body=f"len(batch) == 32 and (exec({note!r}), time.sleep(600))")
    parent = here.start("grid", "--batch=8..32", "--workers=0", *FIXED, *command)
    logs = here.path / "out/trials"
    told = wait_for(lambda: re.search(r"pids (.*)\n", "".join(map(Path.read_text, logs.glob("*.log")))), 120)
    pids = told[1].split()
    with open(f"/proc/{parent.pid}/task/{parent.pid}/children") as children:
        (here.path / "pids").write_text("\n".join(pids + children.read().split()))
    assert len(here.survivors()) == 3
    parent.kill()
    wait_for(lambda: not here.survivors(), 2)


def test_a_forked_trial_keeps_to_its_slots_gpu_and_cores(here, nvml, train_on_oldest):
    seat = "import os; print('GPU-' + os.environ['CUDA_VISIBLE_DEVICES'], sorted(os.sched_getaffinity(0)))"
    here.run("grid", "--gpus=all", "--batch=8..64", "--workers=0", *FIXED, *train_on_oldest(body=seat))
    # Ten such short steps are noisy enough for a plain start to contradict them, which brings reruns.
    beside = [trial for trial in here.trials() if trial.get("side_by_side") and trial["purpose"] == "search"]
    assert len(beside) == 4 and any(trial["forked"] for trial in beside)
    seats = set()
    for trial in beside:
        log = (here.path / "out" / trial["log"]).read_text()
        gpu, cores = next(line for line in log.splitlines() if line.startswith("GPU-")).split(" ", 1)
        assert cores == str(trial["cores"])
        seats.add((gpu, cores))
    assert sorted(gpu for gpu, _ in seats) == ["GPU-0", "GPU-1"]
