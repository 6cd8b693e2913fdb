"""Writes steps to the events file from a thread of its own, as soon as the GPU has finished them."""

from __future__ import annotations

import atexit
import math
import multiprocessing.util
import threading
import time
from collections import deque
from typing import Any

import torch

from .. import events
from ..shared.clock import Clock, Mark
from ..shared.gpu import Peaks
from .shield import shielded

_FLUSH_EVERY = 0.05
_MEMORY_EVERY = 0.25
_LOSS_EVERY = 0.05
# Memory and the loss change fastest at first, so these steps are all read.
_EARLY_STEPS = 20


class Step:
    """One optimizer step, filled in while it runs, or one batch of a step that accumulates."""

    __slots__ = ("end", "keys", "loss", "pauses", "saving", "waits")
    end: Mark

    def __init__(self) -> None:
        self.keys: dict[str, Any] = {}
        self.loss: Any = None
        self.saving = 0.0
        self.pauses: list[tuple[Mark, Mark]] = []
        # For each wait for data: the work queued before it, and when the host began and ended it.
        self.waits: list[tuple[Mark, float, float]] = []


class Reporter:
    """Takes finished steps and other events, and writes them in order."""

    def __init__(self, origin: float) -> None:
        self.clock = Clock()
        self._peaks = Peaks()
        # Held while writing. Whoever else holds it keeps this thread away from CUDA.
        self.lock = threading.RLock()
        self._origin = self._previous = self._previous_step = origin
        self._queue: deque[Step | dict[str, Any]] = deque()
        self._started = False
        self._steps = self._steps_written = 0
        self._loss_read = self._memory_read = 0.0
        self._diverged = False

    def step(self, step: Step, loss: Any) -> None:
        """Ends `step` at the work queued so far. `loss` is a tensor of one element, or None."""
        self._steps += 1
        now = time.monotonic()
        due = self._diverged or self._steps <= _EARLY_STEPS or now - self._loss_read > _LOSS_EVERY
        copying = False
        if loss is not None and loss.is_cpu:
            step.loss = loss.item()
        elif loss is not None and due and loss.is_cuda and loss.device.index == self.clock.device:
            # The copy is queued like a kernel, and is read only after the mark behind it has passed.
            step.loss, self._loss_read, copying = loss.to("cpu", non_blocking=True), now, True
        step.end = self.clock.mark(exact=copying)
        self._add(step)

    def event(self, event: str, **keys: Any) -> None:
        """Queues an event behind the steps before it."""
        self._add({"event": event, **keys})

    def start_readings(self) -> None:
        """Waits for the steps so far and writes them. The next ones are read as closely as the first."""
        with self.lock:
            self._memory_read = 0.0
            self._flush(wait=True)
            self._steps = self._steps_written = 0

    def reset_peaks(self) -> None:
        """Starts the memory keys again, after steps at another batch size."""
        with self.lock:
            self.start_readings()
            if self.clock.device is not None:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats(self.clock.device)
            self._peaks = Peaks()

    def finish(self, failed: bool = False) -> None:
        """Writes all that is left, and a last reading of the memory."""
        with self.lock:
            try:
                self._flush(wait=True)
            finally:
                memory = self._peaks.read(self.clock.device)
                if memory or failed:
                    events.emit("memory", **memory)

    def _add(self, item: Step | dict[str, Any]) -> None:
        self._queue.append(item)
        if not self._started:
            self._started = True
            threading.Thread(target=self._run, name="orchestrate-probe", daemon=True).start()
            finish = shielded(self.finish)
            if multiprocessing.parent_process() is None:
                atexit.register(finish)
            else:
                # A forked process ends without running `atexit`.
                multiprocessing.util.Finalize(None, finish, exitpriority=0)

    def _run(self) -> None:
        bound = None

        def flush() -> None:
            nonlocal bound
            device = self.clock.device
            if device != bound:
                # A new thread is on GPU 0, and would open a context there.
                torch.cuda.set_device(device)
                bound = device
            self._flush()

        safely = shielded(flush)
        while True:
            time.sleep(_FLUSH_EVERY)
            if self._queue:
                with self.lock:
                    safely()

    def _flush(self, wait: bool = False) -> None:
        self.clock.settle(wait)
        lines = []
        for _ in range(len(self._queue)):
            item = self._queue[0]
            line = self._line(item) if isinstance(item, Step) else item
            if line is None:
                break
            lines.append(line)
            self._queue.popleft()
        now = time.monotonic()
        due = self._steps_written < _EARLY_STEPS or now - self._memory_read > _MEMORY_EVERY
        self._steps_written += sum("t" in line for line in lines)
        if lines and (due or any(line.get("event") not in (None, "batch") for line in lines)):
            self._memory_read = now
            memory = self._peaks.read(self.clock.device)
            for line in lines:
                line.update(memory)
        events.append(lines)

    def _line(self, step: Step) -> dict[str, Any] | None:
        """The step's line, or None while the GPU is still at it."""
        if step.end.done is None:
            return None
        end = max(step.end.done, self._previous + 1e-6)
        if "event" in step.keys:
            took = end - self._previous
        else:
            took, self._previous_step = end - self._previous_step, end
        self._previous = end
        line = {"t": round(end - self._origin, 6), **step.keys}
        paused = step.saving
        for first, last in step.pauses:
            paused += max(0.0, (last.done or last.host) - (first.done or first.host))
        if paused > 0:
            line["paused"] = round(min(paused, took), 6)
        if step.waits:
            # While the GPU still had work queued, the host's waiting cost nothing.
            wait = 0.0
            for queued, began, ended in step.waits:
                wait += max(0.0, ended - max(began, queued.done or queued.host))
            line["wait"] = round(min(wait, max(0.0, took - paused)), 6)
        if step.loss is not None:
            loss = float(step.loss)
            self._diverged = not math.isfinite(loss)
            line["loss"] = loss
        return line
