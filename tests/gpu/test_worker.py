"""Every CUDA path of the worker. The trials run side by side, since nothing here is a speed."""

import struct
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest
from gpu.conftest import ENVIRONMENT
from worker.harness import WORKER, Worker

GPT = dict(model="gpt", layers=2, width=128, heads=2, seq_len=64, vocab=256)
RESNET = dict(model="resnet50", data="device")
LEARNERS = {
    "default precision": {},
    "fp16": dict(precision="fp16"),
    "fp32 and no loader thread": dict(precision="fp32", channels_last="false", workers=0),
    "SGD with accumulation": dict(optimizer="sgd", lr=0.05, precision="fp16", accumulate=2),
    "generated tokens": GPT,
    "a token file": dict(GPT, data="../tokens.bin", token_bytes=1, precision="fp16", batch=2, steps=30),
    "data on the device": dict(RESNET, steps=30),
    "image files": dict(model="resnet18", data="../images", workers=3, steps=30),
    "TorchScript": dict(model="../model.pt", data="../images", image_size=64, lr=0.01),
}
FAILURES = {
    "NaN": (dict(lr=1e30), 138, "nan"),
    "OOM in a step": (dict(RESNET, vram_limit_mb=2000, batch=256), 137, "gpu_oom"),
    "OOM beyond the whole GPU": (dict(RESNET, batch=1 << 20), 137, "gpu_oom"),
}
SAVE_MODEL = """
import torch
from torch import nn
layers = [nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
torch.jit.script(nn.Sequential(*layers, nn.Linear(16, 10))).save("model.pt")
"""


def png(colour, side=64):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes(colour) * side) * side)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + pixels, b"IEND"]))


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """For each case, its outcome and the seconds that it took."""
    folder = tmp_path_factory.mktemp("worker")
    (folder / "tokens.bin").write_bytes(bytes(range(256)) * 100)
    for label, colour in enumerate([(200, 30, 30), (30, 200, 30), (30, 30, 200), (120, 120, 120)]):
        (folder / f"images/{label}").mkdir(parents=True)
        for shade in range(40):
            (folder / f"images/{label}/{shade}.png").write_bytes(png(level + shade for level in colour))
    subprocess.run([sys.executable, "-c", SAVE_MODEL], cwd=folder, check=True)

    def attempt(name, settings):
        (folder / name).mkdir()
        began, usual = time.monotonic(), dict(batch=32, workers=1, steps=60, device="cuda")
        outcome = Worker(WORKER, folder / name)(env=ENVIRONMENT, **{**usual, **settings})
        return outcome, time.monotonic() - began

    cases = {**LEARNERS, **{name: settings for name, (settings, *_) in FAILURES.items()}}
    with ThreadPoolExecutor(len(cases)) as pool:
        return {name: pool.submit(attempt, name, settings) for name, settings in cases.items()}


@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns(trials, name):
    run, seconds = trials[name].result()
    losses = [float(loss) for loss in run.losses]
    assert len(losses) == LEARNERS[name].get("steps", 60) and run.record["cause"] is None
    assert fmean(losses[-5:]) < 0.9 * fmean(losses[:5])
    for before, step in zip(run.steps, run.steps[1:]):
        assert 0 <= step["wait"] <= step["t"] - before["t"] + 1e-4
    assert run.steps[-1]["t"] <= seconds
    assert run.facts["device"] == "cuda" and "peak_vram_mb" in run.events[-1]


@pytest.mark.parametrize("name", FAILURES)
def test_it_fails(trials, name):
    run, _ = trials[name].result()
    assert (run.code, run.record["cause"]) == FAILURES[name][1:], run.stderr
    assert run.facts["device"] == "cuda" and "peak_vram_mb" in run.events[-1]
