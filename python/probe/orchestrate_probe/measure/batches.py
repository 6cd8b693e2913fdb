"""Looks into a batch of any structure, to count its samples and elements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

_DEEPEST = 4
# From this many elements on, torch wakes its threads for an operation, which took 10 ms on a 16-core host.
_THREADED_FROM = 32_768


def arrays(batch: Any, found: list[Any], depth: int = 0) -> list[Any]:
    """Adds the batch's tensors and NumPy arrays to `found`, and returns it."""
    if isinstance(batch, torch.Tensor):
        if not batch.is_nested:
            found.append(batch)
    elif depth > _DEEPEST or isinstance(batch, (str, bytes, int, float)):
        pass
    elif isinstance(batch, (list, tuple)):
        if len(batch) < 16 or not isinstance(batch[0], (str, int, float)):
            for item in batch:
                arrays(item, found, depth + 1)
    elif isinstance(batch, Mapping):
        for item in batch.values():
            arrays(item, found, depth + 1)
    elif type(batch).__name__ == "ndarray":
        found.append(batch)
    else:
        for item in getattr(batch, "__dict__", {}).values():
            arrays(item, found, depth + 1)
    return found


def blocks(table: Any) -> tuple[Any, ...]:
    """Splits a tensor into runs of rows so small that this thread works on them alone."""
    return tuple(table.split(max(1, (_THREADED_FROM - 1) // table[0].numel())))


def holds_text(batch: Any, depth: int = 0) -> bool:
    """Whether there are words in it, which the script may turn into tokens itself."""
    if isinstance(batch, (Mapping, list, tuple)) and depth <= _DEEPEST:
        parts = batch.values() if isinstance(batch, Mapping) else batch[:16]
        return any(holds_text(part, depth + 1) for part in parts)
    return isinstance(batch, str) and " " in batch


def count(batch: Any, asked: int | None, streamed: bool) -> tuple[int, int]:
    """Returns the samples and the elements in a batch for which the loader asked for `asked` samples.

    That number stands unless the tensors plainly hold fewer, since their first dimension may as well be
    time, a graph's nodes or packed tokens. A `streamed` dataset can run out in the middle of any batch.
    """
    elements, leading, confirmed = 0, [], False
    for array in arrays(batch, []):
        shape = array.shape
        elements += shape.numel() if isinstance(shape, torch.Size) else array.size
        if shape:
            leading.append(shape[0])
            confirmed = confirmed or shape[0] == asked
    if asked is None:
        if leading:
            return max(leading, key=leading.count), elements
        return (len(batch) if isinstance(batch, list) else 1), elements
    if confirmed or not leading or min(leading) != max(leading) or _holds(batch, asked):
        return asked, elements
    fewer = leading[0] < asked and (streamed or leading[0] > 1)
    return (leading[0] if fewer else asked), elements


def _holds(batch: Any, samples: int) -> bool:
    """Whether the samples are the second dimension of a tensor, or the items of a list of tensors."""
    found = arrays(batch, [])
    if len(found) >= samples > 3 and len(found) % samples == 0:
        return True
    return all(len(array.shape) > 1 and array.shape[1] == samples for array in found)


def fingerprint(batch: Any) -> list[float]:
    """Equal for equal batches, and empty if nothing can be told."""
    return [float(a.sum()) for a in arrays(batch, []) if isinstance(a, torch.Tensor) and a.is_cpu]
