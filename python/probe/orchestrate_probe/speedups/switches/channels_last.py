"""Convolutions on tensors whose channels lie side by side. Weights in that layout convert their inputs."""

from __future__ import annotations

import torch

from .. import edits
from ..edits import Edit
from ..models import Model
from ..switch import Switch

_CONVOLUTIONS = (torch.nn.Conv2d, torch.nn.ConvTranspose2d)


class ChannelsLast(Switch):
    name = "channels_last"

    def applies(self) -> bool:
        return bool(self._models())

    def is_on(self) -> bool:
        weights = (it.weight for it in self.job.modules() if isinstance(it, _CONVOLUTIONS))
        return any(it.is_contiguous(memory_format=torch.channels_last) > it.is_contiguous() for it in weights)

    def turn(self, on: bool) -> None:
        for model in self._models():
            model.module.to(memory_format=torch.channels_last if on else torch.contiguous_format)
        # An optimizer's fast paths need its state in the layout of the weights.
        for optimizer in self.job.optimizers:
            for weight, state in optimizer.state.items():
                for name, value in state.items():
                    if torch.is_tensor(value) and value.dim() == 4 and value.shape == weight.shape:
                        state[name] = torch.empty_like(weight, dtype=value.dtype).copy_(value)

    def own_edits(self) -> list[Edit]:
        return [edits.line(f"{it.name}.to(memory_format=torch.channels_last)") for it in self._models()]

    def _models(self) -> list[Model]:
        """The layout has no meaning for a weight of five dimensions, and `to` refuses it."""
        models = self.job.models_with(_CONVOLUTIONS)
        return [it for it in models if all(weight.dim() < 5 for weight in it.module.parameters())]
