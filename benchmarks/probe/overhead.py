"""Measures what the probe and its file guard cost a training loop.

    python benchmarks/probe/overhead.py [--device cpu]

Processes with and without the probe take turns at short blocks of the same steps, in the order ABBA, so
that drift cancels. The error covers the noise between blocks, not that between processes.
"""

from __future__ import annotations

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # Each process would import it with its first optimizer.
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, models, transforms

PROBE = Path(__file__).resolve().parents[2] / "python/probe"
BLOCK_SECONDS = 0.2
PAIRS = 2


def resnet(device: str, _: Path) -> tuple[Any, Any]:
    model, batch, size = (models.resnet50(), 64, 224) if device == "cuda" else (models.resnet18(), 8, 32)
    images = torch.randn(batch, 3, size, size, device=device)
    labels = torch.zeros(batch, dtype=torch.long, device=device)
    return model, DataLoader(range(10**6), batch, collate_fn=lambda _: (images, labels))


def jpeg_files(_: str, folder: Path) -> tuple[Any, Any]:
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    crop = transforms.Compose([transforms.RandomResizedCrop(64), transforms.ToTensor()])
    return model, DataLoader(datasets.ImageFolder(folder / "images", crop), 16, shuffle=True)


def tiny_mlp(_: str, _folder: Path) -> tuple[Any, Any]:
    rows = TensorDataset(torch.randn(50_000, 64), torch.randint(10, (50_000,)))
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)), DataLoader(
        rows, 64, shuffle=True
    )


JOBS: dict[str, Callable[[str, Path], tuple[Any, Any]]] = {
    "ResNet, data on the device": resnet,
    "Small CNN, JPEG files": jpeg_files,
    "Tiny MLP": tiny_mlp,
}


def train(name: str, device: str, folder: Path) -> Iterator[None]:
    model, loader = JOBS[name](device, folder)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-5)
    while True:
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
            optimizer.step()
            yield


def work(pipe: Any, probed: bool, device: str, folder: Path) -> None:
    """Runs as many steps of a job as it is told to, and answers with the seconds that each took."""
    if probed:
        sys.path.insert(0, str(PROBE))
        from orchestrate_probe.startup import start

        os.environ["ORCHESTRATE_PROBE"] = json.dumps(
            {"set": {}, "protect": True, "run_dir": str(folder / "run")}
        )
        os.environ["ORCHESTRATE_SCRATCH"] = tempfile.mkdtemp(dir=folder / "run")
        os.environ["ORCHESTRATE_EVENTS"] = str(folder / "run/events")
        os.environ["ORCHESTRATE_SEED"] = "1"
        start()
    loops = {name: train(name, device, folder) for name in JOBS}
    for name, steps in iter(pipe.recv, None):
        began = time.perf_counter()
        for _ in itertools.islice(loops[name], steps):
            pass
        if device == "cuda":
            torch.cuda.synchronize()
        pipe.send((time.perf_counter() - began) / steps)


def block(pipe: Any, name: str, steps: int) -> float:
    pipe.send((name, steps))
    return float(pipe.recv())


def measure(name: str, pairs: list[tuple[Any, Any]], seconds: float) -> tuple[str, int]:
    """Returns the job's row, and the steps that ran under the probe."""
    pipes = [pipe for pair in pairs for pipe in pair]
    for pipe in pipes:
        pipe.send((name, 10))
    for pipe in pipes:
        pipe.recv()
    steps = max(1, round(BLOCK_SECONDS / block(pipes[0], name, 5)))
    plain: list[float] = []
    extra: list[float] = []
    deadline = time.monotonic() + seconds
    for off, on in itertools.cycle(pairs):
        if len(extra) >= 2 and time.monotonic() > deadline:
            break
        a, b, c, d = (block(pipe, name, steps) for pipe in (off, on, on, off))
        plain.append((a + d) / 2)
        extra.append((b + c - a - d) / 2)
    step, cost = statistics.mean(plain), statistics.mean(extra)
    error = statistics.stdev(extra) / len(extra) ** 0.5
    row = f"| {name} | {step * 1e3:.2f} | {cost * 1e6:+.0f} | {cost / step:+.2%} | {error / step:.2%} |"
    return row, 2 * steps * len(extra)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--seconds", type=float, default=5, help="of measuring, for each job")
    args = parser.parse_args()
    # More threads before a fork would hang the children.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "run").mkdir()
        (folder / "images/a").mkdir(parents=True)
        picture = transforms.ToPILImage()(torch.rand(3, 30, 40)).resize((500, 375))
        picture.save(folder / "picture.jpg")
        for number in range(2048):
            (folder / f"images/a/{number}.jpg").symlink_to(folder / "picture.jpg")
        context = multiprocessing.get_context("fork")
        pipes, processes = [], []
        for probed in (False, True) * PAIRS:
            ours, theirs = context.Pipe()
            processes.append(
                context.Process(target=work, args=(theirs, probed, args.device, folder), daemon=True)
            )
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
        print("| Job | Step (ms) | Probe (µs a step) | Overhead | Standard error |\n|---|--:|--:|--:|--:|")
        probed_steps = 0
        for name in JOBS:
            row, steps = measure(name, list(zip(pipes[::2], pipes[1::2])), args.seconds)
            probed_steps += steps
            print(row, flush=True)
        for pipe, process in zip(pipes, processes):
            pipe.send(None)
            process.join()
        lines = [json.loads(line) for line in (folder / "run/events").read_text().splitlines()]
    problems = [line["message"] for line in lines if line.get("event") == "warning"]
    if problems or sum("t" in line for line in lines) < probed_steps:
        sys.exit(f"the probe did not report every step, so these figures are void: {problems}")


if __name__ == "__main__":
    main()
