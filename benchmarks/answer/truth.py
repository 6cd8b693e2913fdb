"""The true rates of an unedited script: python truth.py OUT SECONDS CELLS SCRIPT ARGS...

It shares no code with `orchestrate`. Each of CELLS (`64,2/128,4`) gets a plain DataLoader of its own, over
the data of the first loader that the script reads. They take turns of SECONDS in the order
given, and a cell may come more than once. Each turn is appended to OUT as a line of JSON.
"""

from __future__ import annotations

import json
import os
import runpy
import statistics
import sys
import time
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

# A turn settles for three cycles of its workers, but for no less and no more than these seconds.
SETTLING_SECONDS = (0.5, 3)
plain_iter = DataLoader.__iter__


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.monotonic()


def like(own: Any, batch: int, workers: int) -> Any:
    """The script's loader at another setting. Each batch comes with the time when its worker finished it."""
    return DataLoader(
        own.dataset,
        batch,
        sampler=own.sampler,
        num_workers=workers,
        collate_fn=lambda samples: (own.collate_fn(samples), time.monotonic()),
        pin_memory=own.pin_memory,
        drop_last=own.drop_last,
        persistent_workers=own.persistent_workers and workers > 0,
    )


def whole_epochs(loader: Any, seconds: float) -> Generator[Any, None, tuple[int, float]]:
    began, epochs = now(), 0
    while not epochs or time.monotonic() - began < seconds:
        yield from (data for data, _ in plain_iter(loader))
        epochs += 1
    samples = len(loader) * loader.batch_size if loader.drop_last else len(loader.sampler)
    return epochs * samples, now() - began


def turn(loader: Any, seconds: float) -> Generator[Any, None, tuple[int, float]]:
    """Samples and seconds: of whole epochs if they are short, or else of whole cycles of the workers.

    Steps that take their batches from the queue's stock outrun the loader, so the seconds are the longer
    of the time that it took to train on the batches, and to load them.
    """
    cycle, start, first, began = max(loader.num_workers, 1), 0, 0.0, 0.0
    loaded: list[float] = []
    took: list[float] = []
    for data, stamp in plain_iter(loader):
        handed = time.monotonic()
        yield data
        took.append(time.monotonic() - handed)
        loaded.append(stamp)
        if start and took[-1] > max(1, 20 * statistics.median(took[-20:])):
            # The script has stopped to evaluate or to save, so the turn begins again.
            start, first = 0, 0.0
            loaded.clear()
            continue
        steps = len(loaded) - start
        if not start:
            least, most = SETTLING_SECONDS
            first = first or time.monotonic()
            if time.monotonic() - first >= (most if steps < 3 * cycle else least):
                start, began = steps, now()
        elif steps % cycle == 0 and time.monotonic() - began > seconds:
            each_worker = [loaded[at + steps] - loaded[at] for at in range(max(start - cycle, 0), start)]
            return steps * loader.batch_size, max(now() - began, statistics.mean(each_worker))
    return (yield from whole_epochs(loader, seconds))


def main() -> None:
    out, seconds, named, *sys.argv = sys.argv[1:]
    cells = [[int(value) for value in cell.split(",")] for cell in named.split("/")]

    def turns(own: Any) -> Iterator[Any]:
        for cell in cells:
            samples, took = yield from turn(like(own, *cell), float(seconds))
            torch.cuda.empty_cache()
            with open(out, "a") as file:
                print(json.dumps({"cell": cell, "samples": samples, "seconds": took}), file=file)
        os._exit(0)

    DataLoader.__iter__ = turns
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
