"""Looks at one thread's stack now and then, from a thread of its own. It neither traces nor signals."""

from __future__ import annotations

import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..measure.shield import shielded

_LOOK_EVERY = 0.02
# Looks come more seldom where they would take more of a core than this, as in waiting out a long call.
_MOST_CPU = 0.01
# A worker may be ended at any moment.
_REPORT_EVERY = 0.4


class Sampler:
    """`describe` says what a frame is doing, or None. `report` gets the new seconds of each."""

    def __init__(
        self, describe: Callable[[FrameType], Any], report: Callable[[dict[Any, float]], None]
    ) -> None:
        # The thread to look at, or None for none.
        self.thread: int | None = None
        self._describe, self._report = shielded(describe), shielded(report)
        threading.Thread(target=self._run, name="orchestrate-sampler", daemon=True).start()

    def _run(self) -> None:
        # Uneven pauses do not fall into step with the job. The script's own random numbers are left alone.
        pauses = random.Random()
        seconds: dict[Any, float] = defaultdict(float)
        looked = reported = time.monotonic()
        spent = time.thread_time()
        while True:
            before, spent = spent, time.thread_time()
            time.sleep(max(_LOOK_EVERY, (spent - before) / _MOST_CPU) * pauses.uniform(0.5, 1.5))
            doing, now = self._look(), time.monotonic()
            if doing is not None:
                # A call that keeps the interpreter's lock makes this look late, and is charged with that.
                seconds[doing] += now - looked
            looked = now
            if seconds and now - reported > _REPORT_EVERY:
                self._report(seconds)
                seconds, reported = defaultdict(float), now

    def _look(self) -> Any:
        frame = sys._current_frames().get(thread) if (thread := self.thread) else None
        return frame and self._describe(frame)
