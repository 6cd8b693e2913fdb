"""Times the copy of a batch to the GPU, and finds the lines at which the host waits for the GPU.

For two steps torch is asked to warn of each such wait, which names the lines. A sampler then times them.
"""

from __future__ import annotations

import re
import sys
import threading
import warnings
from types import FrameType
from typing import Any

import torch

from .. import events
from ..measure import batches
from ..measure.shield import shielded
from ..measure.tracker import Tracker
from . import names
from .sampler import Sampler

_WARNING = ".*(called a synchronizing CUDA operation|Synchronization debug mode)"
# The first step has waits of its own.
_WATCHED_STEPS = range(1, 3)
_COPIED_BYTES = 4 << 20


def install(tracker: Tracker) -> None:
    tracker.feed.listeners.append(GpuCosts(tracker))


class GpuCosts:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._sampler: Sampler | None = None
        self._stalls: dict[tuple[Any, int], str] = {}
        self._fetched_safely = shielded(self._fetched)
        self._samples = 0
        self._copy_seconds: float | None = None
        # While torch warns: the script's way to show a warning, and the filter that lets these through.
        self._show_warning: Any = None
        self._filter: Any = None

    def fetch_starts(self) -> None:
        if self._sampler is not None:
            self._sampler.thread = None

    def fetched(self, batch: Any, samples: int) -> None:
        self._fetched_safely(batch, samples)

    def _fetched(self, batch: Any, samples: int) -> None:
        device, steps = self._tracker.reporter.clock.device, self._tracker.timer.steps_ended
        if (
            device is None
            or self._tracker.facts.rank
            or threading.get_ident() != self._tracker.timer.training_thread
        ):
            return
        if self._sampler is None:
            self._sampler = Sampler(self._describe, self._report)
            self._copy_seconds = _copy_seconds(batch, device) / max(1, samples)
            if not torch.cuda.get_sync_debug_mode():
                self._start_warnings()
        elif self._filter is not None and steps not in _WATCHED_STEPS:
            self._stop_warnings()
        self._samples, self._sampler.thread = samples, threading.get_ident()

    def _start_warnings(self) -> None:
        warnings.filterwarnings("always", _WARNING)
        self._show_warning, self._filter = warnings.showwarning, warnings.filters[0]
        warnings.showwarning = self._warned
        torch.cuda.set_sync_debug_mode("warn")

    def _stop_warnings(self) -> None:
        torch.cuda.set_sync_debug_mode("default")
        warnings.filters = [it for it in warnings.filters if it is not self._filter]
        self._filter = None
        if warnings.showwarning == self._warned:
            warnings.showwarning = self._show_warning

    def _warned(self, message: Any, *args: Any, **kwargs: Any) -> None:
        if not re.match(_WARNING, str(message)):
            self._show_warning(message, *args, **kwargs)
            return
        caller = sys._getframe(1)
        while caller.f_back is not None and _module(caller).endswith("warnings"):
            caller = caller.f_back
        # A wait within the backward pass is reported at its start, and is not all of it.
        if not names.is_probes(caller) and not _module(caller).startswith("torch.autograd"):
            self._stalls[caller.f_code, caller.f_lineno] = names.stall(list(names.outwards(caller)))

    def _describe(self, frame: FrameType) -> Any:
        if self._filter is not None or self._tracker.timer.pauses.began:
            return None
        return self._samples, self._stalls.get((frame.f_code, frame.f_lineno))

    def _report(self, seconds: dict[Any, float]) -> None:
        steps: dict[int, dict[str, Any]] = {}
        for (samples, stall), spent in seconds.items():
            step = steps.setdefault(samples, {"batch_size": samples, "seconds": 0.0, "stalls": {}})
            step["seconds"] += spent
            if stall is not None:
                step["stalls"][stall] = spent
        events.emit("costs", steps=list(steps.values()), copy_seconds=self._copy_seconds)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _copy_seconds(batch: Any, device: int) -> float:
    """For all the batch's tensors on the host, going by a piece of the largest, pinned or not as it is."""
    arrays = batches.arrays(batch, [])
    tensors = [
        a for a in arrays if torch.is_tensor(a) and a.is_cpu and a.layout == torch.strided and a.numel()
    ]
    if not tensors:
        return 0.0

    def size(tensor: Any) -> int:
        return int(tensor.numel() * tensor.element_size())

    largest = max(tensors, key=size).detach()
    piece = largest.reshape(-1)[: _COPIED_BYTES // largest.element_size()]
    target = torch.empty_like(piece, device=device)
    stream, times = torch.cuda.current_stream(device), []
    for _ in range(3):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(stream)
        target.copy_(piece, non_blocking=True)
        end.record(stream)
        end.synchronize()
        times.append(start.elapsed_time(end) / 1000)
    return float(min(times)) * sum(map(size, tensors)) / size(piece)
