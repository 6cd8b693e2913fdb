"""Another number of threads for torch's work on the CPU: all the cores, or half as many as now."""

from __future__ import annotations

import os

import torch

from .. import edits
from ..edits import Edit
from ..switch import Switch


class Threads(Switch):
    name = "threads"
    round = 1
    turns = "loader"
    _own = 0

    def applies(self) -> bool:
        # With a GPU, these threads work only for a loader that has no workers.
        loads_here = self.job.source is not None and not self.job.source.options["num_workers"]
        return (loads_here or not self.job.on_gpu) and self._other() != torch.get_num_threads()

    def turn(self, on: bool) -> None:
        other = self._other()
        torch.set_num_threads(other if on else self._own)

    def own_edits(self) -> list[Edit]:
        return [edits.line(f"torch.set_num_threads({self._other()})")]

    def _other(self) -> int:
        self._own, cores = self._own or torch.get_num_threads(), len(os.sched_getaffinity(0))
        if self.job.on_gpu:
            return 1
        return cores if 2 * self._own < cores or self._own == 1 else self._own // 2
