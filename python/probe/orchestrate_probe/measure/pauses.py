"""Keeps account of the time that is not training, and tells the parent of evaluations."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..shared.clock import Mark
from .reporter import Reporter, Step

_SIGN_OF_LIFE_EVERY = 1.0


class Pauses:
    """A pause runs from the start of an evaluation until training resumes, with any saving in between."""

    def __init__(self, reporter: Reporter, saving_seconds: Callable[[], float]) -> None:
        self.began: Mark | None = None
        self._reporter = reporter
        self._saving_seconds = saving_seconds
        self._saving_counted = saving_seconds()
        self._saving_before = 0.0
        self._last_seen: Mark | None = None
        self._announced: float | None = None

    def begin(self, at: Mark | None = None) -> None:
        if self.began is None:
            self.began = self._last_seen = at or self._reporter.clock.mark(exact=True)
            self._saving_before = self._saving_seconds()

    def evaluating(self) -> None:
        """An evaluation has got as far as now."""
        self.begin()
        now = time.monotonic()
        self._last_seen = Mark(now)
        if self._announced is None or now - self._announced > _SIGN_OF_LIFE_EVERY:
            self._announced = now
            self._reporter.event("eval", done=False)

    def evaluated(self) -> None:
        """An evaluation is over, though training may not resume at once."""
        if self.began is not None:
            self._last_seen = self._reporter.clock.mark(exact=True)
        self._announce_end()

    def end(self, step: Step, already_training: bool = False) -> None:
        """Charges the pause to `step`. If training resumed unseen, it ends where it was last seen."""
        if self.began is None or self._last_seen is None:
            return
        if already_training:
            step.pauses.append((self.began, self._last_seen))
        else:
            step.pauses.append((self.began, self._reporter.clock.mark(exact=True)))
            self._saving_counted += self._saving_seconds() - self._saving_before
        self._announce_end()
        self.began = None

    def cancel(self, step: Step, since: Mark) -> None:
        """All from `since` on was training after all. What came before stays a pause."""
        if self.began is not None and self.began.host < since.host:
            step.pauses.append((self.began, since))
            self._saving_counted += self._saving_seconds() - self._saving_before
            self._announce_end()
        self.began = self._announced = None

    def charge_saving(self, step: Step) -> None:
        """Charges `step` with the saving that no pause has covered."""
        total = self._saving_seconds()
        step.saving += total - self._saving_counted
        self._saving_counted = total

    def _announce_end(self) -> None:
        if self._announced is not None:
            self._announced = None
            self._reporter.event("eval", done=True)
