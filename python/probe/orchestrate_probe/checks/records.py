"""Tells the parent how each check stands, in the keys of `crates/protocol/src/checks.rs`."""

from __future__ import annotations

import os
import time
from typing import Any

from .. import events
from ..measure.tracker import Tracker
from ..shared import protocol
from ..shared.gpu import Peaks

WORST_BATCH, LAST_BATCH, EVALUATION = "worst_batch", "last_batch", "evaluation"
NEXT_EPOCH, HOST_MEMORY = "next_epoch", "host_memory"
TRYING, PASSED, NOT_CHECKED, NOT_NEEDED = "trying", "passed", "not_checked", "not_needed"


def rungs(size: int, shares: tuple[float, ...]) -> list[int]:
    """The sizes by which a check climbs to `size`. A batch of one fails for reasons of its own."""
    return sorted({*(int(size * share) for share in shares if size * share >= 2), size})


class Records:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._origin = float(os.environ[protocol.ORIGIN])
        self._checks: dict[str, dict[str, Any]] = {}

    def result(self, check: str) -> str | None:
        return self._checks.get(check, {}).get("result")

    def is_settled(self, check: str) -> bool:
        return self.result(check) in (PASSED, NOT_NEEDED)

    def is_trying(self) -> bool:
        return TRYING in map(self.result, self._checks)

    def forget(self, check: str) -> None:
        self._checks.pop(check, None)

    def tell(self, check: str, result: str, why: str | None = None, **keys: Any) -> None:
        """Adds to what is known. Only one check is being tried at a time, so that a death has one place."""
        for other in self._checks:
            if result == TRYING == self.result(other) and other != check:
                self.tell(other, NOT_CHECKED)
        known = self._checks.setdefault(check, {"check": check})
        known.update(keys, result=result, why=why)
        self.say("check", **known)

    def came_through(self, check: str, result: str, samples: int) -> None:
        """Notes a rung, with the memory that it has taken since the peaks were reset."""
        peaks = Peaks().read(self._tracker.reporter.clock.device)
        need, tensors = peaks.get("peak_vram_mb"), peaks.get("peak_allocated_mb")
        if need and tensors and "peak_fragmented_mb" in peaks:
            need = min(need, round(tensors + peaks["peak_fragmented_mb"], 1))
        newest = {"samples": samples, "vram_mb": need, "allocated_mb": tensors}
        lower = [rung for rung in self._checks[check].get("rungs", []) if rung["samples"] < samples]
        self.tell(check, result, rungs=[*lower, newest])

    def say(self, event: str, **keys: Any) -> None:
        """At once, since the next step may be the last."""
        if not self._tracker.facts.rank:
            events.emit(event, t=round(time.monotonic() - self._origin, 3), **keys)
