"""Accounts for the time of the step under way: its waits for data, its pauses and its end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from ..shared.clock import Mark
from .pauses import Pauses
from .reporter import Reporter, Step


class StepTimer:
    def __init__(self, reporter: Reporter, saving_seconds: Callable[[], float]) -> None:
        self.step = Step()
        self.steps_ended = 0
        self.pauses = Pauses(reporter, saving_seconds)
        self.training_thread = threading.get_ident()
        self._reporter = reporter
        # The GPU's queue as of the last mark; None once more work has been put on it.
        self._queued: Mark | None = None
        # The waits and the pauses of this step that its batches have reported.
        self._reported = (0, 0)

    def pass_starts(self, trains: bool) -> Mark:
        if trains:
            self.pauses.end(self.step)
        self._queued = self._reporter.clock.mark(exact=True)
        if not trains:
            self.pauses.begin(self._queued)
        return self._queued

    def wait_starts(self) -> float:
        self.pauses.end(self.step)
        if self._queued is None:
            self._queued = self._reporter.clock.mark()
        return time.monotonic()

    def wait_ends(self, began: float | None) -> None:
        # A prefetching thread's wait holds nobody up.
        if began and self._queued is not None and threading.get_ident() == self.training_thread:
            self.step.waits.append((self._queued, began, time.monotonic()))

    def work_queued(self) -> None:
        self._queued = None

    def was_no_training(self, since: Mark) -> None:
        self.step.waits = [wait for wait in self.step.waits if wait[1] < since.host]
        self.pauses.begin(since)

    def discard_step(self) -> None:
        self.step, self._reported = Step(), (0, 0)

    def end_batch(self, keys: dict[str, Any]) -> None:
        """Ends one batch of a step that accumulates. The step goes on, and counts all of this too."""
        step, batch, (waits, pauses) = self.step, Step(), self._reported
        self.pauses.end(step, already_training=True)
        self.pauses.charge_saving(batch)
        step.saving += batch.saving
        batch.keys, batch.waits, batch.pauses = keys, step.waits[waits:], step.pauses[pauses:]
        self._reported = len(step.waits), len(step.pauses)
        self._reporter.step(batch, None)
        self._queued = batch.end

    def end_step(self, keys: dict[str, Any], loss: Any) -> None:
        step, self.step, self._reported = self.step, Step(), (0, 0)
        self.pauses.end(step, already_training=True)
        self.pauses.charge_saving(step)
        step.keys = keys
        self._reporter.step(step, loss)
        self._queued = step.end
        self.steps_ended += 1
