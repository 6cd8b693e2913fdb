"""Sees the job run out of memory and go on, without the batch or with a smaller one.

Python tells nobody of an exception that is caught, and tracing all of them would slow the job. So there are
three ways to see one: torch's own error is built, a handler frees memory, or a batch goes unused, and then
the next few are traced.
"""

from __future__ import annotations

import atexit
import gc
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from .. import events, torch_internals
from .feed import Feed
from .reporter import Reporter
from .shield import replace, shielded
from .timer import StepTimer

# The parent knows the messages, and has the last word.
_MAY_BE_OOM = re.compile(r"memory|alloc", re.IGNORECASE)
_LONGEST_MESSAGE = 500
_TRACED_FETCHES = 8
# In all. Each costs a microsecond or two.
_MOST_TRACED_EVENTS = 200_000
# No script reads more batches than this for its first step.
_MOST_HELD_AT_FIRST = 256


class CaughtErrors:
    """An error is reported once the job has gone on from it. One that ends the job is in its output."""

    def __init__(self, reporter: Reporter, feed: Feed, timer: StepTimer) -> None:
        self._reporter, self._feed, self._timer = reporter, feed, timer
        self._pending: dict[str, Any] | None = None
        self._said: set[tuple[str, bool]] = set()
        self.count = 0
        self._most_held = 0
        self._fetches_to_trace = 0
        self._events_to_trace = _MOST_TRACED_EVENTS
        feed.listeners.append(self)

    def seen(self, error: BaseException | None) -> None:
        if not isinstance(error, (RuntimeError, MemoryError)) or "_orchestrate_seen" in vars(error):
            return
        vars(error)["_orchestrate_seen"] = True
        message = f"{type(error).__name__}: {error}".partition("\n")[0][:_LONGEST_MESSAGE]
        if not _MAY_BE_OOM.search(message):
            return
        self.count += 1
        self.report()
        held = self._feed.held()
        self._pending = {
            "message": message,
            "batch_size": max((batch.samples for batch in held), default=None),
            "before_training": not held and not self._timer.steps_ended,
        }

    def forget(self) -> None:
        """For an error that ends the job, or that the probe itself has provoked and caught."""
        self._pending = None

    def report(self) -> None:
        pending, self._pending = self._pending, None
        if (
            pending is not None
            and (kind := (pending["message"], pending["before_training"])) not in self._said
        ):
            self._said.add(kind)
            self._reporter.event("caught_oom", **pending)

    def job_ends(self) -> None:
        if self._pending is not None:
            events.emit("caught_oom", **self._pending)

    def fetched(self, batch: Any, samples: int) -> None:
        pass

    def fetch_starts(self) -> None:
        """More batches in hand than ever before suggest that one was dropped."""
        held = self._feed.count_held()
        is_new = held > self._most_held and (self._timer.steps_ended or held == _MOST_HELD_AT_FIRST)
        self._most_held = max(self._most_held, held)
        if self._fetches_to_trace:
            self._fetches_to_trace -= 1
            if not self._fetches_to_trace:
                sys.settrace(None)
        elif (
            is_new
            and self._events_to_trace > 0
            and sys.gettrace() is None
            and not torch_internals.compiled_graphs()
        ):
            self._fetches_to_trace = _TRACED_FETCHES
            frame: FrameType | None = sys._getframe()
            while frame is not None:
                frame.f_trace, frame.f_trace_lines, frame = self._trace, False, frame.f_back
            sys.settrace(self._trace)

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        frame.f_trace_lines = False
        self._events_to_trace -= 1
        if event == "exception":
            self.seen(argument[1])
        elif self._events_to_trace <= 0:
            self._fetches_to_trace = 0
            sys.settrace(None)
        return self._trace


def watch(caught: Callable[[], CaughtErrors]) -> None:
    """`caught` gives this process's own, which a fork replaces."""

    @shielded
    def seen(error: BaseException | None) -> None:
        caught().seen(error)

    @shielded
    def at_exit() -> None:
        caught().job_ends()

    def construct(self: BaseException, *args: Any) -> None:
        RuntimeError.__init__(self, *args)
        seen(self)

    def look_in(owner: Any, name: str) -> None:
        free = getattr(owner, name)

        @replace(owner, name)
        def _free(*args: Any, **kwargs: Any) -> Any:
            seen(sys.exc_info()[1])
            return free(*args, **kwargs)

    torch.cuda.OutOfMemoryError.__init__ = construct
    look_in(gc, "collect")
    look_in(torch.cuda, "empty_cache")
    atexit.register(at_exit)
