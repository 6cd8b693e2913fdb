"""Times the epochs of a loop. It waits for the GPU at the two ends of an epoch, and never between batches."""

from __future__ import annotations

import json
import operator
import os
import time
from collections.abc import Callable
from pathlib import Path

from . import _hardware, _steps
from ._shared import gpu
from ._summary import Epoch, Summary, describe, summarise


class Benchmark:
    """Call `start_epoch`, then `record_batch` after each batch, then `end_epoch`.

    With `enabled=False`, or `ORCHESTRATE_BENCHMARK=0` in the environment, every call does nothing.
    `synchronize` waits for an accelerator; torch's CUDA devices are waited for without it.
    """

    def __init__(
        self, name: str = "train", *, enabled: bool = True, synchronize: Callable[[], object] | None = None
    ) -> None:
        self.name = name
        switch = os.environ.get("ORCHESTRATE_BENCHMARK", "").lower()
        self._enabled = enabled and switch not in ("0", "false", "off")
        self._synchronize = synchronize or gpu.synchronize
        self._epochs: list[Epoch] = []
        self._began: float | None = None
        self._batches = self._samples = 0
        self._peaks = gpu.Peaks()
        self._steps: _steps.Steps | None = None

    def start_epoch(self) -> None:
        """Starts the clock, once the GPU has finished what came before."""
        if not self._enabled:
            return
        if self._began is not None:
            raise RuntimeError("an epoch is already under way: call end_epoch() before start_epoch()")
        self._steps = _steps.claim(self.name)
        self._synchronize()
        self._peaks.read()
        self._batches = self._samples = 0
        self._began = time.monotonic()
        if self._steps:
            self._steps.start_epoch(self._began)

    def record_batch(self, samples: int, loss: float | None = None) -> None:
        """Counts a batch. `loss` is a plain number, by which `orchestrate` sees a run diverge."""
        if not self._enabled:
            return
        if self._began is None:
            raise RuntimeError("no epoch is under way: call start_epoch() before record_batch()")
        if not hasattr(samples, "__index__") or (samples := operator.index(samples)) < 0:
            raise ValueError(f"samples is {samples!r}: pass the number of samples, such as len(batch)")
        if loss is not None and not isinstance(loss, (int, float)):
            raise TypeError(f"loss is a {type(loss).__name__}: pass loss.item(), or leave it out")
        self._batches += 1
        self._samples += samples
        if self._steps:
            self._steps.record(samples, loss)

    def end_epoch(self) -> None:
        """Stops the clock, once the GPU has finished the epoch's work."""
        if not self._enabled:
            return
        if self._began is None:
            raise RuntimeError("no epoch is under way: call start_epoch() before end_epoch()")
        self._synchronize()
        ended = time.monotonic()
        self._epochs.append(Epoch(seconds=ended - self._began, batches=self._batches, samples=self._samples))
        self._began = None
        self._peaks.read()
        if self._steps:
            self._steps.end_epoch(ended)

    def summary(self) -> Summary | None:
        """The figures of the epochs that have ended, or None if the benchmark is off."""
        if not self._enabled:
            return None
        return summarise(
            self.name, self._epochs, {**self._peaks.read(), **gpu.memory_now()}, _hardware.read()
        )

    def print_summary(self) -> None:
        """Prints the summary on stdout."""
        if summary := self.summary():
            print(describe(summary))

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Writes the summary to a file."""
        if summary := self.summary():
            Path(path).write_text(json.dumps(summary, indent=2) + "\n")
