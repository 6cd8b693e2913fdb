"""A deeper queue of batches for each worker, which evens out a loader whose batches vary in cost."""

from __future__ import annotations

from ..frameworks import TRAINER
from ..switch import LOADER, Switch

_DEPTH = 4


class Prefetch(Switch):
    name = "prefetch"
    round = 1
    turns = "loader"
    maths = "unchanged"
    needs_workers = True
    options = {LOADER: f"prefetch_factor={_DEPTH}", TRAINER: f"dataloader_prefetch_factor={_DEPTH}"}

    def applies(self) -> bool:
        return self.job.waits_for_data and bool(self.job.source and self.job.source.options["num_workers"])

    def is_on(self) -> bool:
        return bool(self.job.source and self.job.source.options["prefetch_factor"] >= _DEPTH)
