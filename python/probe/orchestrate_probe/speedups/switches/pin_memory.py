"""Batches in page-locked memory, from which the GPU copies faster."""

from __future__ import annotations

from ..frameworks import TRAINER
from ..switch import LOADER, Switch


class PinMemory(Switch):
    name = "pin_memory"
    maths = "unchanged"
    options = {LOADER: "pin_memory=True", TRAINER: "dataloader_pin_memory=True"}

    def applies(self) -> bool:
        return self.job.on_gpu and self.job.source is not None

    def is_on(self) -> bool:
        return bool(self.job.source and self.job.source.options["pin_memory"])
