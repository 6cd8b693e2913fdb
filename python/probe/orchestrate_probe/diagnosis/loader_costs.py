"""Samples the training loader while it makes a batch, in a worker or in the training thread."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch.utils.data import get_worker_info

from .. import events, torch_internals
from ..measure.loaders import Loaders, UnwatchedLoader
from ..measure.shield import leave_uncompiled, replace
from . import names
from .sampler import Sampler

# The sampler would otherwise wait up to 5 ms for the interpreter's lock, and get it mostly in calls that
# give it up, however short those are.
_SWITCH_SECONDS = 1e-4
# The clocks are read for one batch in so many seconds.
_TIME_EVERY = 0.05
_CLOCKS = ("wall", "thread_cpu", "process_cpu", "queued")


class SampledLoader(UnwatchedLoader):
    """A loader of the probe's own that does the training loader's work."""


class _Process:
    """What has been seen of this process's loading since the last report."""

    def __init__(self) -> None:
        self.sampler = Sampler(_describe, self._report)
        self.timed: list[list[float]] = []
        self.next_timing = 0.0

    def _report(self, seconds: dict[Any, float]) -> None:
        timed, self.timed = self.timed, []
        costs = [
            {"name": name, "line": line, "seconds": round(it, 4)} for (name, line), it in seconds.items()
        ]
        clocks = {name: round(sum(column), 4) for name, column in zip(_CLOCKS, zip(*timed))}
        events.emit("costs", loader=costs, workers=clocks)


_is_installed = False
# By process id. A process is listed from its first batch on, which may open files and is not sampled.
_processes: dict[int, _Process] = {}


def install(loaders: Loaders) -> None:
    global _is_installed
    _is_installed = True
    # Of the loader that last started a pass. Its workers inherit that.
    trains = True
    start = torch_internals.LoaderIterator.__init__

    @replace(torch_internals.LoaderIterator, "__init__")
    def _start(self: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal trains
        trains = isinstance(loader, SampledLoader) or loaders.is_set(loader)
        start(self, loader, *args, **kwargs)

    leave_uncompiled(sampled)
    torch_internals.wrap_fetching(lambda fetch: functools.partial(sampled, fetch) if trains else fetch)


def sampled(load: Callable[[Any], Any], what: Any) -> Any:
    """Returns `load(what)`."""
    process = _processes.get(os.getpid())
    if process is None:
        return _first_batch(load, what) if _is_installed else load(what)
    if process.sampler.thread is not None:
        return load(what)
    # The training process has other threads at work, whose time would count too.
    before = _clocks() if time.monotonic() > process.next_timing and get_worker_info() else None
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    process.sampler.thread = threading.get_ident()
    try:
        return load(what)
    finally:
        process.sampler.thread = None
        # Python keeps whole microseconds, and rounds down.
        sys.setswitchinterval(usual + 1e-9)
        if before is not None:
            process.timed.append([now - then for now, then in zip(_clocks(), before)])
            process.next_timing = time.monotonic() + _TIME_EVERY


def _first_batch(load: Callable[[Any], Any], what: Any) -> Any:
    try:
        batch = load(what)
    except StopIteration:
        # The stream has no share for this worker. Reading `.id` would pass for the dataset's own question.
        if (worker := get_worker_info()) is not None and (number := vars(worker)["id"]):
            events.emit("costs", shards=number)
        raise
    _processes[os.getpid()] = _Process()
    return batch


def _clocks() -> list[float]:
    """The last is how long this thread has waited for a core. Not every kernel counts that."""
    try:
        with open("/proc/thread-self/schedstat", "rb") as file:
            queued = [int(file.read().split()[1]) / 1e9]
    except OSError:
        queued = []
    return [time.monotonic(), time.thread_time(), time.process_time(), *queued]


def _describe(frame: FrameType) -> Any:
    return names.dataset_cost(frame) or names.loader_cost(list(names.outwards(frame, until=sampled.__code__)))
