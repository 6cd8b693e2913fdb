"""Ultralytics derives its accumulation and its validation batch from `batch=`, so the trial's goes there.

It gives its loaders no workers unless it trains on a GPU, whatever `workers=` says.
"""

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
        own = trainer.batch_size
        # Below 1 it finds a batch itself. With several GPUs it starts again, from its arguments.
        if "batch_size" not in loaders.forced or own < 1 or trainer.world_size > 1:
            return
        trainer.args.batch = trainer.batch_size = loaders.forced["batch_size"]

        def note_own_batch(_: Any) -> None:
            loaders.correct(trainer.train_loader, own, loaders.most_workers)

        trainer.add_callback("on_pretrain_routine_end", shielded(note_own_batch))

    @shielded
    def patch(module: Any) -> None:
        construct = module.BaseTrainer.__init__

        @replace(module.BaseTrainer, "__init__")
        def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            built(self)

    hooks.when_imported("ultralytics.engine.trainer", patch)
