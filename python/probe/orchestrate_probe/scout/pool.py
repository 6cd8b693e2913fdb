"""One pool of loader workers, of which only some are given work. Each batch is timed where it is loaded."""

from __future__ import annotations

import functools
import gc
import itertools
import multiprocessing
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import Subset, get_worker_info

from .. import torch_internals
from ..diagnosis.loader_costs import SampledLoader, sampled
from ..measure import options
from .indices import Indices
from .replay import REPLAYED_SAMPLES, repeated


class Task(NamedTuple):
    # Work from before the last change of order is dropped. None is never dropped.
    generation: int | None
    indices: list[Any]
    for_replay: bool = False


class Fetcher:
    """Loads a batch as the script's loader would. It is the dataset of the pool's workers."""

    def __init__(self, loader: Any) -> None:
        self.generation: Any = multiprocessing.RawValue("q", 0)
        self._dataset, self._collate = loader.dataset, loader.collate_fn
        self._reads_whole_batches = options.sampler_batches(loader)
        self._collates_lists = loader.batch_sampler is not None
        self._kept: list[Any] = []
        self._latest: int | None = None

    def __getitem__(self, task: Task) -> tuple[Any, float] | None:
        if task.generation != self._latest and get_worker_info() is not None:
            self._latest = task.generation
            _restart_garbage_count()
        began = time.monotonic()
        samples = self._repeated(task) if task.for_replay else self._read(task)
        if self._is_stale(task):
            return None
        # A single sample only readies the worker, and the script's collate_fn need not accept it.
        return (None if task.generation is None else self._collate(samples)), time.monotonic() - began

    def _is_stale(self, task: Task) -> bool:
        return task.generation not in (None, self.generation.value)

    def _read(self, task: Task) -> Any:
        if self._is_stale(task):
            return None
        if self._reads_whole_batches:
            whole = self._dataset[task.indices]
            return [whole] if self._collates_lists else whole
        if _reads_in_bulk(self._dataset):
            return self._dataset.__getitems__(task.indices)
        wanted = itertools.takewhile(lambda _: not self._is_stale(task), task.indices)
        return [self._dataset[index] for index in wanted]

    def _repeated(self, task: Task) -> Any:
        size = len(task.indices)
        if (missing := min(size, REPLAYED_SAMPLES) - len(self._kept)) > 0:
            samples = None if self._reads_whole_batches else self._read(Task(None, task.indices[:missing]))
            if type(samples) is not list or len(samples) != missing:
                return self._read(task)
            self._kept += samples
        return repeated(self._kept, size)


def _restart_garbage_count() -> None:
    """Workers that start together pause for their full collections together, which costs far less than
    pausing in turn. The pool's have had unequal work, so they are put in step. Nothing is traversed."""
    gc.freeze()
    gc.collect()
    gc.unfreeze()


def _reads_in_bulk(dataset: Any) -> bool:
    """A subset always offers to, but reading its samples one by one can be broken off."""
    offers = bool(getattr(dataset, "__getitems__", None))
    return _reads_in_bulk(dataset.dataset) if offers and type(dataset) is Subset else offers


def start_workers(work: Any, workers: int, loader: Any, own: dict[str, Any]) -> Any:
    """An iterator over `work`, whose workers are set up as those of the script's `loader`."""
    settings = {
        "prefetch_factor": own["prefetch_factor"] or 2,
        "multiprocessing_context": own[torch_internals.WORKER_CONTEXT],
        "worker_init_fn": functools.partial(_start_worker, loader.dataset, loader.worker_init_fn),
    }
    return iter(
        SampledLoader(
            work,
            batch_size=None,
            sampler=None if options.streams(loader) else [],
            num_workers=workers,
            collate_fn=_as_it_is,
            pin_memory=loader.pin_memory,
            **(settings if workers else {}),
        )
    )


def _start_worker(dataset: Any, scripts_own: Any, number: int) -> None:
    torch_internals.set_worker_dataset(dataset)
    if scripts_own is not None:
        scripts_own(number)


def _as_it_is(loaded: Any) -> Any:
    return loaded


class Pool:
    def __init__(self, loader: Any, own: dict[str, Any], size: int, indices: Indices) -> None:
        """`own` holds the script's own options for the loader."""
        self._fetcher, self._indices = Fetcher(loader), indices
        self._pins = bool(loader.pin_memory) and torch.cuda.is_available()
        self._prefetch = own["prefetch_factor"] or 2
        # A dataset may work only in a worker, or only outside one.
        self._replays_in_worker = bool(own["num_workers"] and size)
        self._numbers = itertools.count()
        # The tasks given out under this order, oldest first, and the results that have arrived for them.
        self._awaited: deque[int] = deque()
        self._arrived: dict[int, Any] = {}
        self._workers: Any = None
        if size:
            self._workers = start_workers(self._fetcher, size, loader, own)
            # A worker's first sample may open files or build an index, which is no cost of a later batch.
            first = Task(None, indices.draw(options.read(loader)["batch_size"])[:1])
            for worker in range(size):
                torch_internals.give_task(self._workers, worker, -1, first)

    def drop_work(self) -> None:
        self._fetcher.generation.value += 1
        self._awaited.clear()
        self._arrived.clear()

    def ready(self) -> int:
        return min(len(self._awaited), len(self._arrived) + torch_internals.results_waiting(self._workers))

    def next(self, size: int, workers: int) -> tuple[Any, float]:
        """A fresh batch, and the seconds that it took to load."""
        if not workers:
            return self._load_here(self._task(size))
        while len(self._awaited) < self._prefetch * workers:
            self._give(self._task(size), workers)
        loaded = self._take()
        self._give(self._task(size), workers)
        return loaded

    def batch_to_replay(self, size: int) -> Any:
        return self._load_one(self._task(size, for_replay=True))

    def survey(self, size: int) -> Iterator[tuple[list[Any] | None, Any]]:
        """Batches from all over the epoch, each with its indices."""
        for indices in self._indices.survey(size):
            yield indices, self._load_one(Task(self._fetcher.generation.value, indices))

    def _load_one(self, task: Task) -> Any:
        if not self._replays_in_worker:
            return self._load_here(task)[0]
        self._give(task, 1)
        return self._take()[0]

    def _task(self, size: int, for_replay: bool = False) -> Task:
        return Task(self._fetcher.generation.value, self._indices.draw(size, for_replay), for_replay)

    def _load_here(self, task: Task) -> tuple[Any, float]:
        loaded = sampled(self._fetcher.__getitem__, task)
        batch, seconds = loaded
        return (torch_internals.pinned(batch) if self._pins else batch), seconds

    def _give(self, task: Task, workers: int) -> None:
        number = next(self._numbers)
        torch_internals.give_task(self._workers, number % workers, number, task)
        self._awaited.append(number)

    def _take(self) -> tuple[Any, float]:
        while self._awaited[0] not in self._arrived:
            number, result = torch_internals.take_result(self._workers)
            if number >= self._awaited[0]:
                self._arrived[number] = result
        batch, seconds = self._arrived.pop(self._awaited.popleft())
        return batch, seconds
