"""Matrix products of float32 on the tensor cores, with 10 bits of mantissa."""

from __future__ import annotations

import torch

from .. import edits
from ..edits import Edit
from ..frameworks import TRAINER
from ..precision import has_tensor_cores
from ..switch import Switch


class Tf32(Switch):
    name = "tf32"
    options = {TRAINER: "tf32=True"}

    def applies(self) -> bool:
        is_float32 = any(it.dtype == torch.float32 for it in self.job.parameters())
        return has_tensor_cores(self.job.device) and is_float32

    def is_on(self) -> bool:
        # Once a script has used torch 2.9's setting, reading the older one is an error.
        matmul = torch.backends.cuda.matmul
        return getattr(matmul, "fp32_precision", None) == "tf32" or bool(matmul.allow_tf32)

    def turn(self, on: bool) -> None:
        torch.set_float32_matmul_precision("high" if on else "highest")

    def own_edits(self) -> list[Edit]:
        return [edits.line('torch.set_float32_matmul_precision("high")')]
