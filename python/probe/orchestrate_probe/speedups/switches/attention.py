"""torch's fused attention in a Hugging Face model that was loaded with the plain one."""

from __future__ import annotations

from typing import Any

from ... import torch_internals
from .. import edits
from ..edits import Edit
from ..switch import Switch


class Attention(Switch):
    name = "attention"

    def applies(self) -> bool:
        return bool(self._transformers())

    def is_on(self) -> bool:
        return all(torch_internals.attention_of(it) != "eager" for it in self._transformers())

    def turn(self, on: bool) -> None:
        for transformer in self._transformers():
            transformer.set_attn_implementation("sdpa" if on else "eager")

    def own_edits(self) -> list[Edit]:
        return [edits.argument('attn_implementation="sdpa"', "from_pretrained")]

    def _transformers(self) -> list[Any]:
        return list(filter(torch_internals.can_switch_attention, self.job.modules()))
