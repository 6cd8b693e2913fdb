"""Counts the backward passes behind each optimizer's update, and keeps the loss."""

from __future__ import annotations

from typing import Any

import torch


class Updates:
    def __init__(self) -> None:
        self.backwards = 0
        self.loss: Any = None
        # The backward passes before each optimizer's update, for those that have updated in this step.
        self.in_step: dict[int, int] = {}
        # Updates since the last one that took a new batch.
        self.repeats = 0
        # Whether the latest update had no backward pass of its own, in a loop that runs them.
        self.continues = False
        self._runs_backwards = False
        self._unscaled_loss: Any = None
        # While an update runs: the backward passes before it. A closure may run many more, all on one batch.
        self._before_update: int | None = None

    def loss_scaled(self, loss: Any) -> None:
        self._unscaled_loss = _plain_scalar(loss)

    def backward(self, loss: Any) -> None:
        unscaled, self._unscaled_loss = self._unscaled_loss, None
        self.loss = _plain_scalar(loss) if unscaled is None else unscaled
        self.backwards += 1

    def starts(self) -> None:
        self._before_update = self.backwards

    def ends(self) -> int | None:
        """The update's backward passes. Of nested calls the inner counts, and the outer gets None."""
        before, self._before_update = self._before_update, None
        if before is None:
            return None
        self.backwards = 0
        self._runs_backwards = self._runs_backwards or before > 0
        self.continues = self._runs_backwards and not before
        return before or 1

    def batches(self, backwards: int) -> int:
        """An optimizer that needs two backward passes for a batch, as a discriminator does, is outvoted."""
        return min([backwards, *self.in_step.values()]) if len(self.in_step) > 1 else backwards


def _plain_scalar(loss: Any) -> Any:
    """The loss without its graph. None unless it is one number that can be read with no side effect."""
    if type(loss) in (list, tuple) and loss:
        loss = loss[0]
    return loss.detach() if type(loss) is torch.Tensor and loss.numel() == 1 else None
