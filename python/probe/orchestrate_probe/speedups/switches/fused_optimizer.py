"""The whole update of torch's own optimizers in one kernel."""

from __future__ import annotations

from typing import Any

import torch

from .. import edits
from ..edits import Edit
from ..frameworks import TRAINER
from ..switch import Switch

_KINDS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


class FusedOptimizer(Switch):
    name = "fused_optimizer"
    options = {TRAINER: 'optim="adamw_torch_fused"'}

    def applies(self) -> bool:
        is_supported = self.job.on_gpu or torch.__version__ >= "2.4"
        return is_supported and bool(self._optimizers())

    def is_on(self) -> bool:
        return all(group["fused"] for it in self._optimizers() for group in it.param_groups)

    def turn(self, on: bool) -> None:
        for optimizer in self._optimizers():
            for group in optimizer.param_groups:
                own = {name: optimizer.defaults[name] for name in ("fused", "foreach")}
                group.update({"fused": True, "foreach": None} if on else own)
                # The fused kernel counts the steps where the weights are.
                is_beside = group["fused"] or group.get("capturable")
                for weight in group["params"]:
                    if "step" in (state := optimizer.state.get(weight, {})):
                        state["step"] = state["step"].to(weight.device if is_beside else "cpu")

    def own_edits(self) -> list[Edit]:
        optimizers = self._optimizers()
        return [edits.argument("fused=True", type(it).__name__, self.job.place_of(it)) for it in optimizers]

    def edits(self) -> list[Edit]:
        """An optimizer that the script builds for itself is not the Trainer's."""
        trainer = self.job.frameworks.trainer
        builds_it = self.job.frameworks.name == TRAINER and trainer.args.optim == "adamw_torch"
        return super().edits() if builds_it else self.own_edits()

    def _optimizers(self) -> list[Any]:
        return [it for it in self.job.optimizers if type(it) in _KINDS and "fused" in it.defaults]
