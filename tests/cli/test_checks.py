"""The checks, from the command line to the answer. What the probe does is tested in tests/probe."""

import sys
from pathlib import Path

import pytest
from cli.driver import OLDEST_PYTHON, best, by_cell, fake

TRAPPED = ["--", OLDEST_PYTHON, Path(__file__).with_name("trapped_job.py")]
# Time is ample, so that a busy machine cuts no check short.
USUAL = ["--out=out", "--check-time=5m", "--warmup-steps=2", "--measure-steps=8"]
SCRIPT = """
import time, torch
from torch.utils.data import DataLoader
{data}
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for epoch in range(3):
    for x in train_loader:
        time.sleep(0.05)
        model(x.view(len(x), -1)[:, :4]).sum().backward()
        optimizer.step()
"""


@pytest.fixture(autouse=True)
def one_thread(here):
    here.env["OMP_NUM_THREADS"] = "1"


def script(here, data, python=OLDEST_PYTHON):
    (here.path / "train.py").write_text(SCRIPT.format(data=data))
    return ["--", python, "train.py"]


def checks(report):
    return {check["check"]: (check["result"], check["detail"]) for check in report["checks"]}


def finding(report, code):
    return next(it for it in report["findings"] if it["code"] == code)


@pytest.mark.parametrize(
    ("trap", "largest"),
    [("text", 32), ("audio", 48), ("graphs", 64), ("evaluation", 24), ("fragmentation", 32)],
)
def test_tune_picks_the_largest_batch_that_survives_a_late_trap_in_two_starts(here, trap, largest):
    ranges = ["--batch=8,24,32,48,64,128", "--workers=0"]
    report = here.json("tune", *ranges, *USUAL, *TRAPPED, trap)
    assert best(report) == (largest, 0)
    assert checks(report)["evaluation"][0] == "passed"
    assert checks(report)["worst_batch"][0] == ("not_needed" if trap == "evaluation" else "passed")
    assert [trial["purpose"] for trial in here.trials()] == ["scout", "confirmation"]


# How many graphs fit beside the huge one depends on which are drawn.
@pytest.mark.parametrize(("trap", "steps"), [("text", [36]), ("graphs", [72, 76, 80]), ("evaluation", [26])])
def test_with_no_range_tune_takes_a_finer_last_step_up_to_the_limit(here, trap, steps):
    report = here.json("tune", "--workers=0", *USUAL, *TRAPPED, trap)
    assert best(report)[0] in steps and report["best"]["peak_vram_mb"] <= 3600
    assert checks(report)["evaluation"][0] == "passed"
    assert here.json("report", "out")["best"] == report["best"]


def test_blocks_that_training_left_idle_do_not_count_against_an_evaluation(here):
    report = here.json("tune", "--batch=24", "--workers=0", *USUAL, *TRAPPED, "early_evaluation")
    assert report["best"]["peak_vram_mb"] == 24 * 130


def test_a_grid_goes_from_a_failed_check_straight_to_the_batch_that_fits(here):
    report = here.json("grid", "--batch=8..128", "--workers=0", "--confirm=0", *USUAL, *TRAPPED, "text")
    assert best(report) == (32, 0) and report["best"]["peak_vram_mb"] == 3200
    assert [trial["batch_size"] for trial in here.trials() if trial.get("checks")] == [128, 32]
    assert not by_cell(report)[64, 0]["within_limits"]
    assert "ran out of GPU memory on its worst batch" in finding(report, "check_failed")["message"]
    assert here.json("report", "out")["checks"] == report["checks"]


def test_with_no_batch_that_passes_there_is_no_recommendation(here):
    report = here.json("grid", "--batch=64", "--workers=0", *USUAL, *TRAPPED, "text", code=1)
    assert report["best"] is None and "passed the checks" in report["reason"]
    assert finding(report, "check_failed")["level"] == "warning"


def test_an_evaluation_that_no_training_batch_would_mend_is_a_warning(here):
    flags = ["--batch=16", "--workers=0", *USUAL]
    report = here.json("grid", *flags, *TRAPPED, "evaluation", "--val-batch=100", "--batch-size={batch}")
    assert best(report) == (16, 0) and checks(report)["evaluation"][0] == "failed"
    warning = finding(report, "check_failed")
    assert warning["level"] == "warning" and "evaluation's own batch" in warning["message"]


def test_a_batch_that_leaves_one_sample_over_gives_way(here):
    command = script(here, "train_loader = DataLoader(torch.rand(96_001, 4), batch_size=14, shuffle=True)")
    report = here.json("grid", "--batch=14,64", "--workers=0", "--confirm=0", *USUAL, *command)
    assert best(report) == (14, 0) and "drop_last" in finding(report, "check_failed")["message"]


def test_no_checks_says_so(here):
    command = script(here, "train_loader = DataLoader(torch.rand(96_001, 4), batch_size=64)")
    table = here.run("grid", "--batch=64", "--workers=0", "--no-checks", *USUAL, *command).stdout
    assert "Not checked: Whether it lasts a long run (--no-checks was given)" in table


def test_an_epochs_time_counts_the_workers_start(here):
    data = """
class Indexed(torch.utils.data.Dataset):
    index = None
    def __len__(self): return 800
    def __getitem__(self, at):
        if self.index is None:
            time.sleep(2)
            self.index = {}
        return torch.rand(4)
train_loader = DataLoader(Indexed(), batch_size=8, num_workers=1, shuffle=True)"""
    report = here.json("grid", "--batch=8", "--workers=1", *USUAL, *script(here, data))
    assert report["gain"]["epoch_seconds"] > 800 / report["best"]["ips"] + 1
    assert "`index` anew. Set persistent_workers=True" in finding(report, "worker_restart")["message"]


def test_host_memory_counts_the_batches_in_the_queue(here):
    data = """
class Large(torch.utils.data.Dataset):
    def __len__(self): return 8000
    def __getitem__(self, at): return torch.ones(1 << 18)
train_loader = DataLoader(Large(), batch_size=4, num_workers=1, shuffle=True)"""
    command = script(here, data, sys.executable)
    here.run("grid", "--batch=4", "--workers=1", "--axis=prefetch=2,12", "--confirm=0", *USUAL, *command)
    peak = {cell["axes"]["prefetch"]: cell["peak_ram_mb"] for cell in here.json("report", "out")["trials"]}
    assert peak["12"] - peak["2"] > 25


def test_a_program_that_reports_for_itself_must_outlast_a_rise_that_another_cell_showed(here):
    code = """
for n in range(1, 400):
    mb = 1000 + 100 * b * (1.4 if n >= 50 else 1)
    mb > 16000 and sys.exit("torch.OutOfMemoryError: CUDA out of memory.")
    with open(os.environ["ORCHESTRATE_EVENTS"], "a") as file:
        step = dict(t=n * (0.01 + 0.0005 * b), samples=b, peak_vram_mb=mb, total_vram_mb=16000)
        print(json.dumps(step), file=file)
    time.sleep(0.02)
"""
    report = here.json("grid", "--batch=16..128", "--workers=0", "--confirm=0", *fake(code))
    assert best(report) == (64, 0) and by_cell(report)[128, 0]["status"] == "OOM"
    assert checks(report)["last_batch"] == ("not_checked", "the program reports its own steps")
