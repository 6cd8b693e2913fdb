"""An allocator that grows its blocks in place, and so need not free and fetch them as shapes vary."""

from __future__ import annotations

import os

import torch

from ... import torch_internals
from .. import edits
from ..edits import Edit
from ..switch import Switch


class ExpandableSegments(Switch):
    name = "expandable_segments"
    round = 1
    turns = "loader"
    maths = "unchanged"

    def applies(self) -> bool:
        return self.job.on_gpu and self.job.shapes_vary and torch.__version__ >= "2.1"

    def is_on(self) -> bool:
        return "expandable_segments:True" in _own_settings()

    def turn(self, on: bool) -> None:
        torch_internals.set_allocator(_with(on))
        torch.cuda.empty_cache()

    def own_edits(self) -> list[Edit]:
        return [edits.variable(f"PYTORCH_CUDA_ALLOC_CONF={_with(True)}")]


def _own_settings() -> str:
    return os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")


def _with(on: bool) -> str:
    return f"{_own_settings()},expandable_segments:{on}".lstrip(",")
