"""Tells where each batch of an accumulated step ends, so that a long step need not be waited for."""

from __future__ import annotations

from .feed import Feed
from .passes import Batch, Pass


class MicroBatches:
    def __init__(self, feed: Feed) -> None:
        # From when a step has had a second batch, or the trial is to stand for a job that accumulates.
        self.are_reported = False
        self.backwards = 0
        self._feed = feed
        self._reported = 0

    @property
    def under_way(self) -> bool:
        """Whether the script has begun on a batch, and is not known to have finished it."""
        return len(self._feed.used) > self._reported

    def ended(self) -> list[tuple[Pass, Batch]]:
        """After a backward pass: the batches to report. None unless each pass takes one batch."""
        used = self._feed.used
        if len(used) != self.backwards:
            return []
        self.are_reported |= self.backwards > 1
        if not self.are_reported:
            return []
        news, self._reported = used[self._reported :], len(used)
        return news

    def step_ends(self, batches: int) -> int:
        """The step's accumulation. Batches that share a backward pass are not accumulated."""
        accumulation = max(1, min(batches, self.backwards))
        self.backwards = self._reported = 0
        return accumulation
