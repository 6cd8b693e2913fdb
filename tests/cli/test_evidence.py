"""What a trial shows beyond its rate changes the answer."""

import sys

import pytest
from cli.driver import best, by_cell, fake

CAUGHT = "emit(event='caught_oom', message=CUDA_OOM, before_training={early})"


def grid(here, code, *options):
    return here.json("grid", "--batch=8,16", "--workers=0", "--confirm=0", *options, *fake(code))


def findings(report):
    return {finding["code"]: finding["message"] for finding in report["findings"]}


def test_a_caught_oom_fails_the_cell(here):
    report = grid(here, f"steps(b, count=3); b == 16 and {CAUGHT.format(early=False)}; steps(b); hang()")
    cell = by_cell(report)[16, 0]
    assert (best(report), cell["cause"], cell["ips"]) == ((8, 0), "gpu_oom", None)
    assert cell["error"].startswith("the job caught this and went on")


@pytest.mark.parametrize(("ran", "status"), [("b", "SUCCESS"), ("8", "OOM")])
def test_an_oom_before_training_counts_only_if_the_batch_shrank(here, ran, status):
    facts = f"emit(event='facts', batch_size={ran}, num_workers=0)"
    code = f"b == 16 and {CAUGHT.format(early=True)}; {facts}; steps(b) # {{batch}}"
    assert by_cell(grid(here, code))[16, 0]["status"] == status


@pytest.mark.parametrize(
    ("line", "batch"),
    [
        ("WARNING: CUDA out of memory, skipping batch", 8),
        ("[W Conv_v8.cpp:80] Warning: Plan failed with an OutOfMemoryError: CUDA out of memory", 16),
        ("Lower the batch if you get CUDA out of memory", 16),
    ],
)
def test_a_cell_that_prints_an_oom_is_passed_over(here, line, batch):
    report = grid(here, f"b == 16 and print({line!r}, flush=True); steps(b)")
    assert best(report) == (batch, 0) and by_cell(report)[16, 0]["status"] == "SUCCESS"
    assert ("printed_oom" in findings(report)) == (batch == 8)


def test_workers_that_repeat_the_data_gain_nothing(here):
    # The trial with three workers was too short to notice.
    code = "emit(event='facts', workers_repeat=w == 2, dataset_size=1000); steps(100 * w)"
    report = here.json("grid", "--batch=8", "--workers=1..3", "--baseline=8,3", *fake(code))
    assert (best(report), report["verdict"], report["gain"]["speedup"]) == ((8, 1), "switch", None)
    assert by_cell(report)[8, 2]["ips"] == pytest.approx(100) and "workers_repeat" in findings(report)


def test_a_soak_that_ends_early_says_how_long_it_lasted(here):
    report = grid(here, "steps(50 * b, count=301)", "--soak=10m")
    assert not report["best"]["soaked"] and "soak" not in report["reason"]
    assert findings(report)["soak_ended_early"].startswith("The soak lasted 6.0 s, not 10 min")


def test_a_much_slower_soak_gives_the_rate_and_a_longer_one_runs_again(here):
    code = "emit(event='facts', dataset_size=9600); steps(10 * b if attempt == 1 else 6 * b, count=2000)"
    report = grid(here, code, "--soak=100", "--baseline=8,0", "--out=out")
    assert (best(report), report["best"]["ips"]) == ((16, 0), pytest.approx(96))
    assert (report["gain"]["epoch_seconds"], report["gain"]["speedup"]) == pytest.approx((100, 2))
    assert report["best"]["soaked"] and "40% slower" in findings(report)["soak_slower"]
    assert "a soak of 5 min" in grid(here, code, "--soak=5m", "--baseline=8,0", "--out=out")["reason"]


def varying(vary=True, fragmented=100):
    memory = (
        f"peak_vram_mb=60 * b, peak_allocated_mb=30 * b, peak_fragmented_mb={fragmented}, total_vram_mb=1000"
    )
    return f"[steps(b, count=1, elements=b * (10 + n % 2 * {vary}), {memory}) for n in range(400)]"


@pytest.mark.parametrize(
    ("code", "batch", "advice"),
    [
        (varying(), 16, True),
        (varying(fragmented=0), 16, False),
        (varying(fragmented=450), 8, True),
        (varying(vary=False), 8, None),
    ],
)
def test_varying_shapes_fit_by_need_and_fragmentation(here, code, batch, advice):
    report = grid(here, code)
    words = findings(report).get("fragmentation")
    assert (best(report), words and "expandable_segments" in words) == ((batch, 0), advice)


SCRIPT = """
import random, time, torch
from torch.utils.data import DataLoader, IterableDataset
class Stream(IterableDataset):
    def __len__(self):
        return 4000
    def __iter__(self):
        for i in random.sample(range(4000), 4000):
            time.sleep(0.002)
            yield torch.full((4,), i / 4000)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
train_loader = DataLoader(Stream(), batch_size=8, num_workers=2)
while True:
    for batch in train_loader:
        try:
            if len(batch) > 16:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            time.sleep(0.05)
            model(batch).square().mean().backward()
        except RuntimeError:
            continue
        optimizer.step()
"""


def test_the_scout_sees_a_caught_oom_and_repeated_data(here):
    here.env["OMP_NUM_THREADS"] = "1"
    (here.path / "train.py").write_text(SCRIPT)
    report = here.json(
        "tune", "--batch=8..32", "--workers=1,2", "--out=out", "--", sys.executable, "train.py"
    )
    assert not any(trial.get("discarded") for trial in here.trials())
    assert best(report) in [(8, 1), (16, 1)]
    assert report["verdict"] == "switch" and "workers_repeat" in findings(report)
    assert {row["num_workers"] for row in report["scouted"] + report["predictions"]} == {1}
    assert (32, "gpu_oom") in [(trial["batch_size"], trial["cause"]) for trial in here.trials()]
