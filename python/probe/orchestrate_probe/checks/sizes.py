"""Says how large a sample is, once the script's collate function has cut, padded or tokenised it."""

from __future__ import annotations

import math
import numbers
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..scout.replay import copy_containers

# The shape of each part of a sample, by its place in it.
Shapes = dict[str, tuple[float, ...]]

_DEEPEST = 4
# A list of up to so many arrays is a sample's fields. A longer one is one field, such as a list of boxes.
_MOST_FIELDS = 8
# Samples whose raw sizes lie within 2% of each other are taken to collate alike.
_BUCKETS_PER_E = 50


def shapes(item: Any, place: str = "", depth: int = 0) -> Shapes:
    if isinstance(item, (numbers.Number, type(None))) or depth > _DEEPEST:
        return {}
    if isinstance(item, (str, bytes)):
        return {place: (len(item),)}
    if isinstance(item, torch.Tensor) and item.is_nested:
        return {place: (item.numel(),)}
    if isinstance(getattr(item, "shape", None), tuple):
        return {place: tuple(item.shape)} if item.shape else {}
    if isinstance(item, (list, tuple)):
        if not item or all(isinstance(part, numbers.Number) for part in item[:_MOST_FIELDS]):
            return {place: (len(item),)} if isinstance(item, list) or len(item) > _MOST_FIELDS else {}
        if len(item) > _MOST_FIELDS:
            return {place: (sum(max(1, total(shapes(part, "", depth + 1))) for part in item),)}
        fields: Any = enumerate(item)
    elif isinstance(item, Mapping):
        fields = item.items()
    elif hasattr(item, "getbands"):
        return {place: item.size}
    else:
        fields = getattr(item, "__dict__", {}).items()
    found: Shapes = {}
    for name, part in fields:
        found.update(shapes(part, f"{place}/{name}", depth + 1))
    return found


def total(sizes: Shapes) -> float:
    return sum(map(math.prod, sizes.values()))


def _is_a_name(sample: Any) -> bool:
    """Whether all that has a size in it is a path or the like, which says nothing of what it leads to."""
    parts = sample.values() if isinstance(sample, Mapping) else sample if type(sample) is tuple else [sample]
    return all(isinstance(part, numbers.Number) or type(part) is str and " " not in part for part in parts)


class Measure:
    """A collate function that gives its samples' shapes. That is slow, so like samples share a result."""

    def __init__(self, collate: Callable[[list[Any]], Any]) -> None:
        self._collate = collate
        self._known: dict[Any, Shapes] = {}

    def __call__(self, samples: list[Any]) -> list[Shapes]:
        return [self._of(sample) for sample in samples]

    def _of(self, sample: Any) -> Shapes:
        if type(sample) is int or _is_a_name(sample) or not (raw := shapes(sample)):
            kind: Any = repr(sample)
        else:
            kind = tuple(round(_BUCKETS_PER_E * math.log1p(n)) for shape in raw.values() for n in shape)
        if kind not in self._known:
            try:
                self._known[kind] = shapes(self._collate([copy_containers(sample)])) or shapes(sample)
            except Exception:
                # It needs more than one sample, as mixing does.
                self._known[kind] = shapes(sample)
        return self._known[kind]


class MeasureAndKeep(Measure):
    """For a stream, which cannot be asked for a sample again: also gives its first and its largest sample."""

    def __call__(self, samples: list[Any]) -> Any:
        sizes = super().__call__(samples)
        largest = max(range(len(samples)), key=lambda at: total(sizes[at]))
        # As bytes, since a tensor from a worker would take a file descriptor for as long as it is kept.
        return sizes, pickle.dumps(samples[0]), pickle.dumps(samples[largest])
