"""Sees whether the script treats the scout's batches as the scout assumes."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from .. import torch_internals
from ..measure import batches
from ..measure.shield import shielded

# A batch is not held for more steps than this for the sake of reading ahead.
_MOST_STEPS_HELD = 32


class KeptBatches:
    """`itertools.cycle` keeps each batch, and would fill the memory with batches that never end."""

    def __init__(self) -> None:
        self._first: weakref.ref[Any] | None = None
        self._steps_held = 0

    def delivered(self, batch: Any) -> None:
        if self._first is None and (tensors := list(filter(torch.is_tensor, batches.arrays(batch, [])))):
            self._first = weakref.ref(max(tensors, key=torch.numel))

    def seen_after_step(self) -> bool:
        self._steps_held += self._first is not None and self._first() is not None
        return self._steps_held > _MOST_STEPS_HELD


class FixedShapes:
    """A script may regroup or cut its batches, so that the model gets the same whatever the loader gives.

    The inputs of all modules are compared over one step at each of the first two batch sizes.
    """

    def __init__(self) -> None:
        self._shapes: list[set[Any]] = []
        self._hook: Any = None

    def size_changes(self) -> None:
        # A hook would make the compiler start again.
        if len(self._shapes) < 2 and self._hook is None and not torch_internals.compiled_graphs():
            self._shapes.append(set())
            self._hook = torch.nn.modules.module.register_module_forward_pre_hook(shielded(self._note))

    def seen_after_step(self) -> bool:
        if self._hook is None:
            return False
        self._hook.remove()
        self._hook = None
        return len(self._shapes) == 2 and bool(self._shapes[0]) and self._shapes[0] == self._shapes[1]

    def _note(self, _module: Any, inputs: Any) -> None:
        if torch.is_grad_enabled():
            self._shapes[-1].update(array.shape for array in batches.arrays(inputs, []))
