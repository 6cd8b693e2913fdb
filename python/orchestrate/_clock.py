"""Tells when the GPU reached a point in the loop, on the host's clock, without holding the loop up."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from . import _gpu


class Mark(NamedTuple):
    host: float
    event: Any


class Clock:
    def __init__(self) -> None:
        self._device: int | None = None
        self._reference = Mark(0.0, None)

    def mark(self) -> Mark:
        """Marks the end of the work queued so far."""
        if self._device is None:
            self._device = next(iter(_gpu.devices()), None)
            if self._device is None:
                return Mark(time.monotonic(), None)
            # This one wait lines the two clocks up.
            event = self._record()
            event.synchronize()
            self._reference = Mark(time.monotonic(), event)
        return Mark(time.monotonic(), self._record())

    def reached(self, mark: Mark) -> float | None:
        """When the GPU passed the mark, or None if it has yet to. Marks are asked about in order."""
        if mark.event is None:
            return mark.host
        if not mark.event.query():
            return None
        # Short spans keep CUDA's single precision exact, and the bounds take up the clocks' drift.
        reached: float = self._reference.host + self._reference.event.elapsed_time(mark.event) / 1000
        self._reference = Mark(min(max(reached, mark.host), time.monotonic()), mark.event)
        return self._reference.host

    def _record(self) -> Any:
        event = _gpu.cuda().Event(enable_timing=True)
        event.record(_gpu.cuda().current_stream(self._device))
        return event
