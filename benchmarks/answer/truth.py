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


def turn(job: jobs.Job, optimizer: Any, batch: int, workers: int, seconds: float) -> tuple[int, float]:
    """The samples and seconds of whole epochs if they are short, and else of whole cycles of the workers."""
    # With the model warm before the loader starts, no stock of batches builds up to flatter the rate.
    warm = default_collate([job.data[0]] * batch)
    for _ in range(2):
        jobs.train_step(job.model, optimizer, warm)
    loader, cycle = jobs.loader_of(job.data, batch, workers), max(workers, 1)
    epoch_began = now()
    began, steps = None, 0
    for index, data in enumerate(loader):
        jobs.train_step(job.model, optimizer, data)
        steps += 1
        if index % cycle:
            continue
        if began is None and time.monotonic() - epoch_began > SETTLING_SECONDS:
            began, steps = now(), 0
        elif began is not None and time.monotonic() - began > seconds:
            return steps * batch, now() - began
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
            samples, took = turn(job, optimizer, batch, workers, float(seconds) / 2)
        except torch.OutOfMemoryError:
            samples, took = 0, 1.0
        optimizer.zero_grad()
        torch.cuda.empty_cache()
        print(json.dumps({"cell": [batch, workers], "samples": samples, "seconds": took}), flush=True)


if __name__ == "__main__":
    main()
