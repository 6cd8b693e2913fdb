"""The models' forward and backward passes through `torch.compile`. It comes last, as it is slow to try."""

from __future__ import annotations

import torch

from ... import torch_internals
from .. import edits
from ..edits import Edit
from ..frameworks import TRAINER
from ..switch import Switch

_STATIC = "dynamic=False"


class Compile(Switch):
    name = "compile"
    round = 3
    maths = "redraws"
    pays_per_shape = True
    options = {TRAINER: "torch_compile=True"}

    def applies(self) -> bool:
        return self.is_on() or bool(self.job.models) and hasattr(torch.nn.Module, "compile")

    def is_on(self) -> bool:
        return torch_internals.compiled_graphs() > 0

    def turn(self, on: bool) -> None:
        dynamic = False if self._is_static() else None
        for model in self.job.models:
            model.compiled = torch.compile(model.plain, dynamic=dynamic) if on else None
            model.refresh()

    def own_edits(self) -> list[Edit]:
        """`Module.compile` does not reach a script that calls `forward` itself."""
        option, comma = (_STATIC, ", ") if self._is_static() else ("", "")
        return [
            edits.line(f"{it.name}.forward = torch.compile({it.name}.forward{comma}{option})")
            if it.skips_call
            else edits.line(f"{it.name}.compile({option})")
            for it in self.job.models
        ]

    def _is_static(self) -> bool:
        """Otherwise an epoch's short last batch has all later steps run slower code, made for any size."""
        return self.job.has_one_shape if self.job.is_tryout else _STATIC in self.job.added_code
