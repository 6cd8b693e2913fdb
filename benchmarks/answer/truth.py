"""The true rates of some cells of a job: python truth.py NAME PHOTOS SECONDS BATCH,WORKERS...

It shares no code with `orchestrate`. The cells take turns in one process, forwards and then backwards,
each for half of SECONDS a turn. A cell named BATCH,WORKERS,once has the first turn only. Each turn is
printed as a line of JSON, and a cell that runs out of memory has no samples.
"""

from __future__ import annotations

import json
import sys
import time
from typing import Any

import jobs
import torch
from torch.utils.data import default_collate

SETTLING_SECONDS = 2


def now() -> float:
    if jobs.device() == "cuda":
        torch.cuda.synchronize()
    return time.monotonic()


def turn(job: jobs.Job, optimizer: Any, cell: str, seconds: float) -> tuple[int, float]:
    """Samples and seconds: of whole epochs if they are short, and whole cycles of workers that lag."""
    batch, workers = map(int, cell.split(",")[:2])
    # With the model warm before the loader starts, no stock of batches builds up to flatter the rate.
    warm = default_collate([job.data[0]] * batch)
    for _ in range(2):
        jobs.train_step(job.model, optimizer, warm)
    loader = jobs.loader_of(job.data, batch, workers)
    settling = 0 if cell.endswith("once") else SETTLING_SECONDS
    began: float | None = None
    steps, waited, first, asked = 0, 0.0, 0.0, 0.0
    for index, data in enumerate(loader):
        got = time.monotonic()
        first, waited = (first, waited + got - asked) if index else (got, 0.0)
        jobs.train_step(job.model, optimizer, data)
        steps += 1
        if index % max(workers, 1) == 0 or (got - first > SETTLING_SECONDS and waited < 0.02 * (got - first)):
            if began is None and got - first >= settling:
                began, steps = now(), 0
            elif began is not None and got - began > seconds:
                return steps * batch, now() - began
        asked = time.monotonic()
    began, epochs = now(), 0
    while not epochs or time.monotonic() - began < seconds:
        for data in loader:
            jobs.train_step(job.model, optimizer, data)
        epochs += 1
    return epochs * len(loader) * batch, now() - began


def main() -> None:
    name, photos, seconds, *named = sys.argv[1:]
    job = jobs.build(name, photos)
    optimizer = jobs.optimizer_of(job.model)
    for cell in [*named, *(cell for cell in reversed(named) if not cell.endswith("once"))]:
        batch, workers = map(int, cell.split(",")[:2])
        try:
            samples, took = turn(job, optimizer, cell, float(seconds) / 2)
        except torch.OutOfMemoryError:
            samples, took = 0, 1.0
        optimizer.zero_grad()
        torch.cuda.empty_cache()
        print(json.dumps({"cell": [batch, workers], "samples": samples, "seconds": took}), flush=True)


if __name__ == "__main__":
    main()
