"""Does a pool's work for an IterableDataset.

A stream is split among the workers as they start, so each order gets workers of its own.
"""

from __future__ import annotations

import itertools
import multiprocessing
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset

from .. import torch_internals
from ..measure import web_dataset
from .indices import SURVEYED_SAMPLES
from .pool import start_workers
from .replay import REPLAYED_SAMPLES, repeated


class TimedBatches(IterableDataset):
    """Whole batches of a stream, without end, each with the seconds that it took to load."""

    def __init__(self, dataset: Any, size: int, collate: Any) -> None:
        self.wanted: Any = multiprocessing.RawValue("b", True)
        self._dataset, self._size, self._collate = dataset, size, collate

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        samples = itertools.takewhile(lambda _: self.wanted.value, self._epochs())
        while True:
            began, batch = time.monotonic(), list(itertools.islice(samples, self._size))
            if len(batch) < self._size:
                return
            yield self._collate(batch), time.monotonic() - began

    def _epochs(self) -> Iterator[Any]:
        """Ends only in a worker for which the stream has no share."""
        empty = False
        while not empty:
            empty = True
            for sample in self._dataset:
                empty = False
                yield sample


class StreamPool:
    def __init__(self, loader: Any, own: dict[str, Any]) -> None:
        self._loader, self._own = loader, own
        self._samples, self._collate = web_dataset.unbatched(loader)
        self._batches: TimedBatches | None = None
        self._iterator: Any = None
        self._kept: list[Any] = []

    def drop_work(self) -> None:
        if self._batches is not None:
            self._batches.wanted.value = False
            torch_internals.stop_workers(self._iterator)
        self._batches = self._iterator = None

    def ready(self) -> int | None:
        return torch_internals.ready_batches(self._iterator)

    def next(self, size: int, workers: int) -> tuple[Any, float]:
        return self._next(size, workers, self._collate)

    def batch_to_replay(self, size: int) -> Any:
        if not self._kept:
            self._kept, _ = self._next(REPLAYED_SAMPLES, min(1, self._own["num_workers"]), list)
            self.drop_work()
        batch = self._collate(repeated(self._kept, size))
        return (
            torch_internals.pinned(batch) if self._loader.pin_memory and torch.cuda.is_available() else batch
        )

    def survey(self, size: int) -> Iterator[tuple[list[Any] | None, Any]]:
        """The stream's first batches, which have no indices."""
        for _ in range(max(2, SURVEYED_SAMPLES // size)):
            yield None, self.next(size, min(1, self._own["num_workers"]))[0]

    def _next(self, size: int, workers: int, collate: Any) -> tuple[Any, float]:
        if self._batches is None:
            self._batches = TimedBatches(self._samples, size, collate)
            self._iterator = start_workers(self._batches, workers, self._loader, self._own)
        for batch, seconds in self._iterator:
            return batch, seconds
        raise RuntimeError("orchestrate: the stream gives no samples when it is read again")
