"""Leaves out the batches that a script fetches and then passes over, as when they are too long.

Several batches may also share one backward pass. Each then adds to the step's graph, or to the model's input.
"""

from __future__ import annotations

from typing import Any

from .. import torch_internals
from .passes import Batch, Pass


class Skips:
    def __init__(self) -> None:
        self._nodes_so_far: int | None = None
        self._may_join = False
        # The most nodes for a batch, in the steps that had a backward pass for each.
        self._plain_nodes = 0.0

    def trained(
        self, used: list[tuple[Pass, Batch]], backwards: int, input_shapes: list[Any]
    ) -> list[tuple[Pass, Batch]]:
        """Those of a step's batches that it trained on. `input_shapes` are the model's in the first step."""
        before, self._nodes_so_far = self._nodes_so_far, torch_internals.autograd_nodes()
        source, first = used[0]
        if before is None:
            is_whole_input = any(first.samples in shape[:2] for shape in input_shapes)
            self._may_join = not source.options["batch_size"] or bool(input_shapes) and not is_whole_input
            return used
        nodes = (self._nodes_so_far - before) / backwards
        if len(used) == backwards:
            self._plain_nodes = max(self._plain_nodes, nodes)
        elif 0 < nodes <= self._plain_nodes and not self._may_join:
            return used[-backwards:] if all(other.role is source.role for other, _ in used) else used
        return used
