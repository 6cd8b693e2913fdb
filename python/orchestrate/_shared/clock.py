"""Tells when the GPU reached a point in the script, on the host's clock, without waiting for the GPU."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

from .gpu import cuda

# A GPU this close behind the host is waiting for it, and the host's own time will do...
_CLOSE_BEHIND = 0.001
# ...if an event checks that this often. It saves most of the cost on steps of a millisecond.
_CHECK_EVERY = 0.02


class Mark:
    """A point in the script. The host was there at `host`; `done` is None until the GPU has been too."""

    __slots__ = ("done", "event", "host")

    def __init__(self, host: float) -> None:
        self.host = host
        self.done: float | None = host
        self.event: Any = None


class Clock:
    """Makes marks on the training thread. Another thread may settle them."""

    def __init__(self) -> None:
        self.device: int | None = None
        self._unsettled: deque[Mark] = deque()
        self._spare: list[Any] = []
        self._reference: Any = None
        self._reference_time = 0.0
        self._last_recorded = 0.0
        self._lag = 0.0

    def follow(self, device: int) -> None:
        """Times marks on this GPU from now on. Waits for it this once, to line the two clocks up."""
        event = cuda().Event(enable_timing=True)
        event.record(cuda().current_stream(device))
        event.synchronize()
        self._reference, self._reference_time = event, time.monotonic()
        self._lag = 1.0
        self.device = device

    def mark(self, exact: bool = False) -> Mark:
        """Marks the end of the work queued so far. `exact` rules out making do with the host's time."""
        mark = Mark(time.monotonic())
        if self.device is None:
            return mark
        if not exact and self._lag < _CLOSE_BEHIND and mark.host - self._last_recorded < _CHECK_EVERY:
            return mark
        mark.done = None
        mark.event = self._spare.pop() if self._spare else cuda().Event(enable_timing=True)
        mark.event.record(cuda().current_stream(self.device))
        self._last_recorded = mark.host
        self._unsettled.append(mark)
        return mark

    def settle(self, wait: bool = False) -> None:
        """Fills in `done` for the marks that the GPU has passed; with `wait`, for all."""
        while self._unsettled:
            mark = self._unsettled[0]
            if wait:
                mark.event.synchronize()
            elif not mark.event.query():
                return
            # Counting from the previous event keeps the single-precision result exact. The bounds are
            # certain, and take up the drift between the two clocks.
            done = self._reference_time + self._reference.elapsed_time(mark.event) / 1000
            done = min(max(done, mark.host), time.monotonic())
            self._spare.append(self._reference)
            self._reference, self._reference_time = mark.event, done
            # One mark that found the GPU idle does not show that it keeps up.
            self._lag = max(done - mark.host, self._lag / 2)
            mark.done = done
            self._unsettled.popleft()
