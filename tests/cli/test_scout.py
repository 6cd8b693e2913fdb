"""`tune` on unedited scripts, whose steps sleep. The method is simulated in crates/core/tests/tuning."""

import signal
import sys

import pytest
from cli.driver import best, codes, wait_for

SCRIPT = """
import sys, time
import torch
from torch.utils.data import DataLoader
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
size = int([*sys.argv, 8][1])
train_loader = DataLoader(torch.rand({samples}, 4), batch_size=size, shuffle=True)
steps = 0
while True:
    for batch in train_loader:
        {body}
        time.sleep(0.05)
        model(batch).square().mean().backward()
        optimizer.step()
        steps += 1
"""
TUNE = ["tune", "--batch=8..64", "--workers=0", "--out=out"]


@pytest.fixture
def train(here):
    here.env["OMP_NUM_THREADS"] = "1"

    def write(body="pass", samples=100_000):
        (here.path / "train.py").write_text(SCRIPT.format(body=body, samples=samples))
        return ["--", sys.executable, "train.py"]

    return write


def purposes(here):
    return [trial["purpose"] for trial in here.trials()]


def test_a_script_starts_twice_and_the_datasets_size_ends_the_range(here, train):
    report = here.json("tune", "--workers=0", "--out=out", *train(samples=100))
    assert purposes(here) == ["scout", "confirmation"]
    assert (best(report), report["verdict"], len(report["trials"])) == ((100, 0), "switch", 1)
    assert not {"edge", "batch_changed", "not_scouted"} & set(codes(report))
    assert report["gain"]["baseline"] == {"batch_size": 8, "num_workers": 0}
    for form in ["table", "md", "html"]:
        assert (
            "took turns inside one start" in here.run("report", "out", "--details", f"--format={form}").stdout
        )
    assert here.json("resume", "out") == report and len(here.trials()) == 2


def test_a_scout_that_runs_out_of_memory_goes_on_below(here, train):
    command = train("len(batch) > 32 and sys.exit('torch.OutOfMemoryError: CUDA out of memory.')")
    report = here.json(*TUNE, *command, "{batch}")
    assert [(trial["purpose"], trial["cause"]) for trial in here.trials()] == [
        ("scout", "gpu_oom"),
        ("scout", None),
        ("confirmation", None),
    ]
    assert report["paste"].endswith("train.py 32") and report["gain"]["baseline"] is None


def test_a_batch_that_crashes_after_it_has_run_is_not_recommended(here, train):
    """Only a replayed batch repeats its samples."""
    is_real = "len(batch.unique(dim=0)) == 64"
    report = here.json(*TUNE, *train(f"{is_real} and sys.exit('CUDA error: an illegal memory access')"))
    assert purposes(here) == ["scout", "scout", "confirmation"] and best(report) == (32, 0)


def test_shapes_that_are_fixed_at_the_start_take_a_process_per_cell(here, train):
    report = here.json(*TUNE, *train("batch.view(size, 4)", samples=96_000), "{batch}")
    assert (best(report), report["not_scouted"]) == ((64, 0), "fixed_shapes")
    assert "not_scouted" in codes(report) and len(here.trials()) <= 6


def test_an_interrupted_scout_keeps_its_turns(here, train):
    command = train("len(batch) == 64 and not __import__('os').path.exists('go') and time.sleep(600)")
    parent = here.start(*TUNE, *command)
    orders = "out/scratch/*/orders.jsonl"
    wait_for(lambda: any('"batch":64' in path.read_text() for path in here.path.glob(orders)))
    parent.send_signal(signal.SIGINT)
    assert parent.wait() == 130
    (here.path / "go").touch()
    assert best(here.json("resume", "out")) == (64, 0)
    first, second = ([turn["order"] for turn in trial["scout"]["turns"]] for trial in here.trials()[:2])
    assert first and second[0] == {"batch_size": 64, "num_workers": 0, "aim": "step_curve"}


def test_a_script_that_ends_at_once_is_not_scouted_again(here, train):
    done = here.run(*TUNE, "--format=json", *train("steps == 2 and sys.exit()"), code=None)
    assert purposes(here).count("scout") == 1 and here.trials()[0]["not_scouted"] == "ends_early", done.stderr
