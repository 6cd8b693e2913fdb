"""Under `orchestrate`, reports each batch as a step.

The probe goes on setting the loader's options, but hands over the steps that it sees instead of writing
them. What only it can know, such as the wait for data, is added to the loop's own.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from ._shared import gpu, protocol
from ._shared.clock import Clock, Mark

_WRITE_EVERY = 0.05
# The probe hands a step over from a thread of its own, within this time.
_PROBE_LAG = 0.15

_claimed: tuple[str, Steps] | None = None


def claim(name: str) -> Steps | None:
    """The process's steps, for benchmarks with the name of the first that started an epoch."""
    global _claimed
    if os.environ.get(protocol.EVENTS) and _claimed is None:
        _claimed = name, Steps()
    return _claimed[1] if _claimed and _claimed[0] == name else None


class Steps:
    def __init__(self) -> None:
        self._clock, self._peaks = Clock(), gpu.Peaks()
        self._origin = float(os.environ.get(protocol.ORIGIN, time.monotonic()))
        self._rank = protocol.whole_number("RANK") or 0
        self._queue: deque[tuple[Mark, dict[str, Any]]] = deque()
        self._seen_by_probe: deque[Mapping[str, Any]] = deque(maxlen=100_000)
        self._epoch = -1
        self._ended: float | None = None
        self._paused = self._written = self._t = 0.0
        self._unmatched = 0
        probe: Any = sys.modules.get("orchestrate_probe.events")
        if probe:
            probe.step_taker = self._seen_by_probe.append
        self._lag = _PROBE_LAG if probe and "torch" in sys.modules else 0.0
        if (ranks := protocol.whole_number("WORLD_SIZE") or 1) > 1:
            protocol.append([{"event": "facts", "world_size": ranks}])
        atexit.register(self._finish)

    def start_epoch(self, now: float) -> None:
        self._epoch += 1
        self._paused += 0.0 if self._ended is None else now - self._ended

    def record(self, samples: int, loss: float | None) -> None:
        step: dict[str, Any] = {"samples": samples, "epoch": self._epoch, "rank": self._rank}
        if self._paused:
            step["paused"], self._paused = self._paused, 0.0
        if loss is not None:
            step["loss"] = loss
        if self._clock.device is None and (device := gpu.fullest()) is not None:
            self._clock.follow(device)
        mark = self._clock.mark(exact=True)
        self._queue.append((mark, step))
        if mark.host - self._written >= _WRITE_EVERY:
            self._write(self._lag)

    def end_epoch(self, now: float) -> None:
        self._ended = now
        self._write(self._lag)

    def _finish(self) -> None:
        # After a CUDA error, the program's own traceback is the one to read.
        with contextlib.suppress(RuntimeError):
            gpu.synchronize()
            self._write(0.0)

    def _write(self, lag: float) -> None:
        self._written = time.monotonic()
        self._clock.settle()
        lines = []
        while self._queue:
            mark, step = self._queue[0]
            if mark.done is None or (lag and mark.done > self._written - lag):
                break
            self._queue.popleft()
            lines.append(self._completed({"t": mark.done - self._origin, **step}))
        if lines:
            peaks = self._peaks.read()
            protocol.append({**line, **peaks} for line in lines)

    def _completed(self, step: dict[str, Any]) -> dict[str, Any]:
        """Adds what the probe saw up to the end of this step."""
        until, self._t = step["t"] + min(0.001, (step["t"] - self._t) / 2), step["t"]
        seen = []
        while self._seen_by_probe and self._seen_by_probe[0]["t"] <= until:
            seen.append(self._seen_by_probe.popleft())
        if not seen:
            self._unmatched += 1
            return step
        known = {key: line[key] for line in seen for key in ("ready", "loss", "rank") if key in line}
        for key in ("wait", "paused", "batches"):
            if any(key in line for line in seen):
                known[key] = sum(line.get(key, 0) for line in seen)
        # A loop that accumulates gradients may record each batch, where the probe sees only the update.
        known["batches"], self._unmatched = max(1, known.get("batches", 1) - self._unmatched), 0
        # Both have seen an evaluation between two epochs.
        step["paused"] = max(step.get("paused", 0.0), known.get("paused", 0.0))
        # A launcher that sets no RANK leaves it to the probe to know.
        return {**known, **step, "rank": known.get("rank", self._rank)}
