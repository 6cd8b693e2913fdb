"""Hands out one batch again and again, whatever the script does to it."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch

from .. import torch_internals
from ..measure import batches

# A replayed batch repeats this many real samples, so that it is ready soon whatever its size.
REPLAYED_SAMPLES = 32
_DEEPEST = 6


class Replay:
    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        # A tensor that is made in inference mode would not show its edits.
        with torch.inference_mode(False):
            self._batch = load()
        self._tensors = [array for array in batches.arrays(self._batch, []) if torch.is_tensor(array)]
        self._edits = torch_internals.edits(self._tensors)
        self._clones = False

    def next(self) -> Any:
        if not self._clones and torch_internals.edits(self._tensors) != self._edits:
            # The script changes its batches in place, as in `labels -= 1`, so it needs a new one each time.
            self._batch, self._tensors, self._clones = self._load(), [], True
        return copy_containers(self._batch, cloned if self._clones else torch.Tensor.detach)


def repeated(samples: list[Any], size: int) -> list[Any]:
    """Each is a copy with data of its own, since a `collate_fn` may change its samples in place."""
    # Not `cloned`: a forked worker may not ask CUDA whether a tensor is pinned.
    each = itertools.islice(itertools.cycle(samples), size)
    return [copy_containers(sample, torch.Tensor.clone) for sample in each]


def cloned(tensor: Any) -> Any:
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor) if tensor.is_pinned() else tensor.clone()


def copy_containers(item: Any, of_tensor: Callable[[Any], Any] = torch.Tensor.detach, depth: int = 0) -> Any:
    """A copy that can be popped from, assigned to or moved to a GPU. It shares the tensors' data."""

    def inner(part: Any) -> Any:
        return copy_containers(part, of_tensor, depth + 1)

    if isinstance(item, torch.Tensor):
        return of_tensor(item)
    if depth > _DEEPEST or isinstance(item, (str, bytes, int, float)):
        return item
    if isinstance(item, (list, tuple)):
        parts = (
            item if item and isinstance(item[0], (str, int, float)) and len(item) > 16 else map(inner, item)
        )
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    if not isinstance(item, dict) and not hasattr(item, "__dict__") or (copied := copy.copy(item)) is item:
        return item
    table = copied if isinstance(item, dict) else vars(copied)
    for key in list(table):
        table[key] = inner(table[key])
    return copied
