"""The models' forward passes under autocast to bf16, which needs no loss scaling."""

from __future__ import annotations

from typing import Any

import torch

from ...scout.replay import copy_containers
from .. import edits
from ..edits import Edit
from ..frameworks import LIGHTNING, TRAINER
from ..models import Forward
from ..precision import has_tensor_cores
from ..switch import Switch


class Bf16(Switch):
    name = "bf16"
    options = {TRAINER: "bf16=True", LIGHTNING: 'precision="bf16-mixed"'}

    def applies(self) -> bool:
        return bool(self.job.models) and (not self.job.on_gpu or has_tensor_cores(self.job.device))

    def is_on(self) -> bool:
        return self.job.is_mixed_precision

    def turn(self, on: bool) -> None:
        device = self.job.device.type

        def with_autocast(forward: Forward) -> Forward:
            def in_bf16(*args: Any, **kwargs: Any) -> Any:
                with torch.autocast(device, torch.bfloat16):
                    return copy_containers(forward(*args, **kwargs), _widened)

            return in_bf16

        for model in self.job.models:
            model.wrap(self.name, with_autocast if on else None)

    def own_edits(self) -> list[Edit]:
        code = f'with torch.autocast("{self.job.device.type}", torch.bfloat16):'
        return [edits.around_call(code, it.name.removesuffix(".module"), it.place) for it in self.job.models]

    def edits(self) -> list[Edit]:
        found, frameworks = super().edits(), self.job.frameworks
        if frameworks.name == TRAINER and not self.job.on_gpu and not frameworks.trainer.args.use_cpu:
            # Without this, it refuses bf16 where there is no GPU.
            found.append(found[0]._replace(code="use_cpu=True"))
        return found


def _widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
