"""The true rates of some cells of a job: python truth.py NAME PHOTOS SECONDS ROUNDS BATCH,WORKERS...

It shares no code with `orchestrate`. The cells take turns of SECONDS in one process, forwards and then
backwards, so that a machine whose speed drifts treats them alike. Each turn is printed as a line of JSON,
and a cell that runs out of memory has no samples.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from typing import Any

import jobs
import torch
from torch.utils.data import default_collate

# A turn settles for three cycles of its workers, but for no less and no more than these seconds.
SETTLING_SECONDS = (2, 8)


def now() -> float:
    if jobs.device() == "cuda":
        torch.cuda.synchronize()
    return time.monotonic()


def stamped(samples: list[Any]) -> tuple[Any, float]:
    """A batch, and when its worker finished it."""
    return default_collate(samples), time.monotonic()


def turn(job: jobs.Job, optimizer: Any, batch: int, workers: int, seconds: float) -> tuple[int, float]:
    """Samples and seconds: of whole epochs if they are short, or else of whole cycles of the workers.

    Steps that take their batches from the queue's stock outrun the loader, so the seconds are the longer
    of the time that it took to train on the batches, and to load them.
    """
    warm = default_collate([job.data[0]] * batch)
    for _ in range(2):
        jobs.train_step(job.model, optimizer, warm)
    loader = jobs.loader_of(job.data, batch, workers, collate_fn=stamped)
    cycle, start, first, began = max(workers, 1), 0, 0.0, 0.0
    loaded: list[float] = []
    for data, stamp in loader:
        jobs.train_step(job.model, optimizer, data)
        loaded.append(stamp)
        steps = len(loaded) - start
        if not start:
            least, most = SETTLING_SECONDS
            first = first or time.monotonic()
            if time.monotonic() - first >= (most if steps < 3 * cycle else least):
                start, began = steps, now()
        elif steps % cycle == 0 and time.monotonic() - began > seconds:
            each_worker = [loaded[at + steps] - loaded[at] for at in range(max(start - cycle, 0), start)]
            return steps * batch, max(now() - began, statistics.mean(each_worker))
    began, epochs = now(), 0
    while not epochs or time.monotonic() - began < seconds:
        for data, _ in loader:
            jobs.train_step(job.model, optimizer, data)
        epochs += 1
    return epochs * len(loader) * batch, now() - began


def main() -> None:
    name, photos, seconds, rounds, *cells = sys.argv[1:]
    job = jobs.build(name, photos)
    optimizer = jobs.optimizer_of(job.model)
    for number in range(int(rounds)):
        for cell in reversed(cells) if number % 2 else cells:
            batch, workers = map(int, cell.split(","))
            try:
                samples, took = turn(job, optimizer, batch, workers, float(seconds))
            except torch.OutOfMemoryError:
                samples, took = 0, 1.0
            optimizer.zero_grad()
            torch.cuda.empty_cache()
            print(json.dumps({"cell": [batch, workers], "samples": samples, "seconds": took}), flush=True)


if __name__ == "__main__":
    main()
