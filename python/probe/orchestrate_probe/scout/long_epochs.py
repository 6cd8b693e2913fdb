"""Keeps the job from ending while it is scouted.

The scout's batches never run out, but frameworks and schedulers count them against `len(loader)`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader

from .. import hooks
from ..measure import options
from ..measure.shield import for_each_subclass, replace, shielded

# A minute of the fastest steps. More would cost scripts that work out a schedule for every step.
_STEPS = 200_000


def install(will_be_scouted: Callable[[Any], bool]) -> None:
    stretches = shielded(will_be_scouted)

    def stretch_length(owner: Any) -> None:
        if (length := vars(owner).get("__len__")) is None:
            return

        @replace(owner, "__len__")
        def _length(self: Any) -> int:
            batches: int = length(self)
            is_stretched = batches and not options.probe_asks.length and stretches(self)
            return max(batches, _STEPS) if is_stretched else batches

    stretch_length(DataLoader)
    for_each_subclass(DataLoader, stretch_length)
    hooks.when_imported("transformers.trainer", shielded(_lift_trainers_limit))
    for package in ("lightning.pytorch", "pytorch_lightning"):
        hooks.when_imported(f"{package}.trainer.trainer", shielded(_lift_lightnings_limit))


def _lift_trainers_limit(module: Any) -> None:
    train = module.Trainer.train

    @replace(module.Trainer, "train")
    def _train(self: Any, *args: Any, **kwargs: Any) -> Any:
        if 0 < self.args.max_steps < _STEPS:
            self.args.max_steps = _STEPS
        return train(self, *args, **kwargs)


def _lift_lightnings_limit(module: Any) -> None:
    fit = module.Trainer.fit

    @replace(module.Trainer, "fit")
    def _fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        if 0 < self.max_steps < _STEPS:
            self.fit_loop.epoch_loop.max_steps = _STEPS
        if self.limit_train_batches:
            self.limit_train_batches = 1.0
        return fit(self, *args, **kwargs)
