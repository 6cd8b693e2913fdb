"""`validate`, on fake trials, a real PyTorch script and the real worker."""

import sys

import pytest
from cli.driver import codes, fake

SCRIPT = """
import torch
from torch.utils.data import DataLoader, TensorDataset

model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
train_loader = DataLoader(TensorDataset(torch.randn(96, 256), torch.randint(2, (96,))), batch_size=4)
for epoch in range(1000):
    for inputs, labels in train_loader:
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def epochs(count):
    return f"""
for epoch in range({count}):
    steps(rate=100, count=64 // b, epoch=epoch, loss=1 / (epoch + 1))
"""


def test_it_trains_whole_epochs_at_the_largest_batch_that_fits(here, nvml):
    nvml("gpu 0 GPU-aaaa Stand-in 10000 200 0 0")
    job = "if b > 16: die(CUDA_OOM)\ntake_gpu(100 * b)" + epochs(9) + "time.sleep(600)"
    report = here.json("validate", "--epochs", "3", "--workers", "0", "--out", "out", *fake(job))
    assert (report["passed"], report["failed"]) == ([1, 2, 4, 8, 16], [32])
    run = report["training"]
    assert (run["batch_size"], run["epochs"], run["steps"], run["samples"]) == (16, 3, 12, 192)
    assert (run["ips"], run["seconds"], run["final_loss"]) == pytest.approx((100, 11 * 0.16, 1 / 3))
    assert run["machine"]["gpu"] == {"before_mb": 200, "peak_mb": 1800, "after_mb": 200}
    assert run["machine"]["host"]["peak_mb"] >= run["machine"]["host"]["before_mb"] > 0
    assert (run["peak_process_mb"], report["profile"], codes(report)) == (1600, None, ["no_profile"])
    assert here.json("report", "out") == report

    before = len(here.calls())
    assert here.json("resume", "out", "--epochs", "5")["training"]["epochs"] == 5
    assert here.calls()[before:] == [(16, 0)]


def test_an_oom_in_the_full_run_steps_down(here):
    job = epochs(1) + "if (b, attempt) == (12, 2): die(CUDA_OOM)"
    report = here.json("validate", "--max-batch", "12", "--epochs", "2", "--no-profile", *fake(job))
    assert [batch for batch, _ in here.calls()] == [1, 2, 4, 8, 12, 12, 8]
    assert (report["training"]["batch_size"], report["failed"]) == (8, [12])
    assert codes(report) == ["stepped_down", "ended_early"]


def test_a_full_run_that_diverges_validates_nothing(here):
    job = epochs(1) + "steps(count=5, epoch=0, loss='NaN')"
    result = here.run("validate", "--batch", "4,8", *fake(job), code=1)
    assert "Not validated" in result.stdout
    assert "Batch 8: NAN_LOSS (nan) in the full run" in result.stdout


def test_a_pytorch_script_is_profiled_in_a_trial_of_its_own(here):
    (here.path / "train.py").write_text(SCRIPT)
    flags = ["--batch", "16", "--epochs", "2", "--workers", "0", "--out", "out"]
    switches = ["--profile-shapes", "--profile-memory", "--profile-stacks"]
    report = here.json("validate", *flags, *switches, "--", sys.executable, "train.py")
    assert (report["training"]["samples"], report["facts"]["parameters"]) == (192, 132610)
    assert [(t["purpose"], "profile" in t) for t in here.trials()] == [
        ("memory", False),
        ("epochs", False),
        ("profile", True),
    ]
    profile = report["profile"]
    assert (profile["steps"], profile["gpu_ms"], len(profile["operations"])) == (5, None, 5)
    assert all(op["cpu_ms"] > 0 and op["memory_mb"] is not None for op in profile["operations"])
    assert any("[16" in (op["shapes"] or "") for op in profile["operations"])
    assert any("train.py" in frame for op in profile["operations"] for frame in op["stack"])
    assert "Top operations by CPU time" in here.run("report", "out").stdout


def test_the_worker_is_validated_and_profiled(here):
    flags = [
        "--batch",
        "32..256",
        "--set",
        "samples=100",
        "--epochs",
        "2",
        "--profile-shapes",
        "--profile-memory",
    ]
    report = here.json("validate", *flags)
    assert [row["verdict"] for row in report["batches"]] == ["fits", "fits", "too_little_data"]
    assert (report["training"]["epochs"], report["training"]["samples"]) == (2, 128)
    operations = report["profile"]["operations"]
    assert len(operations) == 5
    assert all(op["calls"] % 5 == 0 and op["gpu_ms"] is None for op in operations)
    assert any("[64, " in (op["shapes"] or "") for op in operations)
    assert any(op["memory_mb"] for op in operations)
