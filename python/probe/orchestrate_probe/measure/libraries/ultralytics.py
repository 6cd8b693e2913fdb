"""Ultralytics gives its loaders no workers unless it trains on a GPU, whatever `workers=` says."""

from __future__ import annotations

from typing import Any

from ... import hooks
from ..loaders import Loaders
from ..shield import replace, shielded


def install(loaders: Loaders) -> None:
    @shielded
    def built(trainer: Any) -> None:
        if trainer.device.type in ("cpu", "mps"):
            loaders.most_workers = 0

    @shielded
    def patch(module: Any) -> None:
        construct = module.BaseTrainer.__init__

        @replace(module.BaseTrainer, "__init__")
        def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            built(self)

    hooks.when_imported("ultralytics.engine.trainer", patch)
