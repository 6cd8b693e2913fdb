"""The Hugging Face Trainer fetches all the batches of a step before it trains on the first, so a new order
would wait for a whole step. In a scout, and during the checks, it fetches only as many as take a moment."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .. import hooks
from ..measure.shield import replace, shielded

_WINDOW_SECONDS = 0.4
# With two, the second batch runs beside the first one's gradients, as in the real job.
_FEWEST_BATCHES, _MOST_BATCHES = 2, 16


class Windows:
    def __init__(self) -> None:
        self._began, self._batches = 0.0, 0
        # The epoch's iterator, and the batches since the Trainer's own count last ended a step.
        self._epoch, self._into_step = 0, 0

    def next(self, epoch: int, accumulation: int) -> int:
        """That count goes on, and a step must not end while batches that were fetched for it are waiting."""
        now = time.monotonic()
        fit = int(self._batches * _WINDOW_SECONDS / max(now - self._began, 1e-6))
        done = self._into_step % accumulation if epoch == self._epoch else 0
        self._batches = min(accumulation - done, _MOST_BATCHES, max(_FEWEST_BATCHES, fit))
        self._began, self._epoch, self._into_step = now, epoch, done + self._batches
        return self._batches


def install(is_wanted: Callable[[], bool]) -> None:
    windows = Windows()

    @shielded
    def shorten(module: Any) -> None:
        # Before transformers 4.46 it fetches them one by one.
        if fetch := getattr(module.Trainer, "get_batch_samples", None):

            @replace(module.Trainer, "get_batch_samples")
            def _fetch(self: Any, epoch_iterator: Any, num_batches: int, *args: Any, **kwargs: Any) -> Any:
                count = windows.next(id(epoch_iterator), num_batches) if is_wanted() else num_batches
                return fetch(self, epoch_iterator, count, *args, **kwargs)

    hooks.when_imported("transformers.trainer", shorten)
