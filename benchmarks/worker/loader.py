"""Compares one loader worker with one of torchvision's, on the same JPEG files and transforms.

Both sides read, decode, crop at random, resize to 224 with antialiasing, flip at random and batch. The usual
torchvision pipeline also normalises in the loader, which the worker does on the device, so a second
torchvision row stops at bytes, as the worker does. The sides take turns, and each row is a median.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import launch
import photos

BATCH = 16
WARMUP = 1


def worker_rate(folder: Path, batches: int) -> float:
    settings = {"model": "none", "data": folder, "image_size": 224, "device": "cpu", "threads": 1}
    return float(launch.run(BATCH, 1, WARMUP, batches, settings).rate())


def torchvision_rate(folder: Path, batches: int, normalise: bool) -> float:
    from torch.utils.data import DataLoader, RandomSampler
    from torchvision import datasets, transforms

    steps: list[Any] = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    if normalise:
        steps += [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    else:
        steps += [transforms.PILToTensor()]
    dataset = datasets.ImageFolder(folder, transforms.Compose(steps))
    sampler = RandomSampler(dataset, num_samples=BATCH * (WARMUP + batches))
    times = [time.perf_counter() for _ in DataLoader(dataset, BATCH, sampler=sampler, num_workers=1)]
    return BATCH * batches / (times[-1] - times[WARMUP - 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="class folders to read (default: 256 files from photos.py)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batches", type=int, default=8, help="torchvision batches in a round")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = args.data or Path(scratch)
        if not args.data:
            photos.write(folder, 256)
        rounds = [
            (
                worker_rate(folder, 3 * args.batches),
                torchvision_rate(folder, args.batches, normalise=True),
                torchvision_rate(folder, args.batches, normalise=False),
            )
            for _ in range(args.rounds)
        ]
    ours, usual, as_bytes = (statistics.median(rates) for rates in zip(*rounds))
    print("| Loader, one worker | Images/s | The worker's ratio to it |\n|---|---:|---:|")
    print(f"| orchestrate-worker | {ours:,.0f} | |")
    print(f"| torchvision, normalising in the loader | {usual:,.0f} | {ours / usual:.2f} |")
    print(f"| torchvision, stopping at bytes | {as_bytes:,.0f} | {ours / as_bytes:.2f} |")


if __name__ == "__main__":
    main()
