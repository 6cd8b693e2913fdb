"""Another tuner on one of the jobs: python peers.py lightning|loadtune NAME PHOTOS

It ends by printing `pick: BATCH WORKERS`.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any

import jobs


def by_lightning(name: str, photos: str) -> tuple[int, int]:
    """It finds the largest batch that fits, and leaves the workers alone."""
    import lightning
    from lightning.pytorch.tuner import Tuner

    job = jobs.build(name, photos)

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.batch_size = job.model, 32

        def training_step(self, batch: Any, _index: int) -> Any:
            return jobs.loss_of(self.model, batch)

        def configure_optimizers(self) -> Any:
            return jobs.optimizer_of(self.model)

        def train_dataloader(self) -> Any:
            return jobs.loader_of(job.data, self.batch_size, 2)

    trainer = lightning.Trainer(devices=1, max_epochs=1, logger=False, enable_checkpointing=False)
    # On the CPU no OOM would stop it before the machine's memory did.
    limit = {} if jobs.device() == "cuda" else {"max_trials": 4}
    module = Module()
    try:
        return int(Tuner(trainer).scale_batch_size(module, **limit)), 2
    except RuntimeError:
        # A batch can be too large in other ways than an OOM. Its user would take the last one that ran.
        traceback.print_exc()
        return module.batch_size // 2, 2


def by_loadtune(name: str, photos: str) -> tuple[int, int]:
    """In its fast mode, with all trials in one process. Only its batch and workers are carried over."""
    from loadtune import tune
    from loadtune.workload import Workload

    job = jobs.build(name, photos)
    workload = Workload(name, lambda: job.data, lambda: job.model, jobs.train_step, jobs.optimizer_of)
    result = tune(workload, auto_batch=True, fast=True)
    # Its best trial is no pick unless it beats the baseline, which has no workers.
    if result.speedup <= 1:
        return 32, 0
    return result.best.knobs.batch_size or 32, result.best.knobs.num_workers


if __name__ == "__main__":
    tuner = {"lightning": by_lightning, "loadtune": by_loadtune}[sys.argv[1]]
    print("\npick:", *tuner(*sys.argv[2:4]), flush=True)
