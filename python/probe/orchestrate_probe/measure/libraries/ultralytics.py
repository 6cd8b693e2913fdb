"""Ultralytics derives its accumulation and its validation batch from `batch=`, so the trial's goes there.

It gives its loaders no workers unless it trains on a GPU, whatever `workers=` says.
"""

from __future__ import annotations

from typing import Any

from ... import hooks
from ..shield import replace, shielded
from ..tracker import Tracker


def install(tracker: Tracker) -> None:
    loaders = tracker.loaders

    @shielded
    def built(trainer: Any) -> None:
        if trainer.device.type in ("cpu", "mps"):
            loaders.most_workers = 0
        own = trainer.batch_size
        # Below 1 it finds a batch itself. With several GPUs it starts again, from its arguments.
        is_given = "batch_size" in loaders.forced and own >= 1 and trainer.world_size <= 1
        if is_given:
            trainer.args.batch = trainer.batch_size = loaders.forced["batch_size"]
        trainer.add_callback("on_pretrain_routine_end", lambda _: starts(trainer, own if is_given else None))

    @shielded
    def starts(trainer: Any, replaced_batch: int | None) -> None:
        accumulate, preprocess = trainer.accumulate, trainer.preprocess_batch
        own = max(round(trainer.args.nbs / replaced_batch), 1) if replaced_batch else accumulate
        tracker.switches.accumulation_for(own)
        tracker.reporter.event("facts", derives_accumulation=True)
        if replaced_batch:
            loaders.correct(trainer.train_loader, replaced_batch, loaders.most_workers)

        def _preprocess(batch: Any) -> Any:
            # Its warm-up raises the accumulation from 1 over some epochs, and a trial ends long before.
            trainer.accumulate = accumulate
            return preprocess(batch)

        trainer.preprocess_batch = _preprocess

    @shielded
    def patch(module: Any) -> None:
        construct = module.BaseTrainer.__init__

        @replace(module.BaseTrainer, "__init__")
        def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            built(self)

    hooks.when_imported("ultralytics.engine.trainer", patch)
