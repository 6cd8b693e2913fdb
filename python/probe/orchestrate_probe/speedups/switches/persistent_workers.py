"""Loader workers that outlast an epoch, so that the next one need not start them."""

from __future__ import annotations

from ..frameworks import TRAINER
from ..switch import LOADER, Switch

# Turns could not show the saving of a smaller part of an epoch.
_LEAST_SHARE = 0.01


class PersistentWorkers(Switch):
    name = "persistent_workers"
    round = 1
    turns = "epochs"
    maths = "unchanged"
    needs_workers = True
    options = {LOADER: "persistent_workers=True", TRAINER: "dataloader_persistent_workers=True"}

    def applies(self) -> bool:
        has_workers = bool(self.job.source and self.job.source.options["num_workers"])
        return has_workers and (self.is_on() or self.job.restart_share > _LEAST_SHARE)

    def is_on(self) -> bool:
        return bool(self.job.source and self.job.source.options["persistent_workers"])
