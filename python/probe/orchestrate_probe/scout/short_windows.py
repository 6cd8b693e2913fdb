"""The Hugging Face Trainer fetches all the batches of a step before it trains on the first, so a new order
would wait for a whole step. In a scout it fetches only as many as take a moment."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .. import hooks
from ..measure.shield import replace, shielded

_WINDOW_SECONDS = 0.4
# With two, the second batch runs beside the first one's gradients, as in the real job.
_FEWEST_BATCHES, _MOST_BATCHES = 2, 16


def install(is_scouting: Callable[[], bool]) -> None:
    began, batches = 0.0, 0

    def window(own: int) -> int:
        nonlocal began, batches
        now = time.monotonic()
        fit = int(batches * _WINDOW_SECONDS / max(now - began, 1e-6))
        began, batches = now, min(own, _MOST_BATCHES, max(_FEWEST_BATCHES, fit))
        return batches

    @shielded
    def shorten(module: Any) -> None:
        # Before transformers 4.46 it fetches them one by one.
        if fetch := getattr(module.Trainer, "get_batch_samples", None):

            @replace(module.Trainer, "get_batch_samples")
            def _fetch(self: Any, epoch_iterator: Any, num_batches: int, *args: Any, **kwargs: Any) -> Any:
                count = window(num_batches) if is_scouting() else num_batches
                return fetch(self, epoch_iterator, count, *args, **kwargs)

    hooks.when_imported("transformers.trainer", shorten)
