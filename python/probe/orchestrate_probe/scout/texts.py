"""Puts turns on like data. A turn sees only a few batches, and texts differ too much in length for those to
be fair. So each size trains on its typical batch, which counts for the real tokens that batches of that
size hold on average."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..measure import tokens

# A survey ends once it has any of these counts of batches, and has taken its seconds.
_ENOUGH = ((8, 0.3), (2, 1.5))


class Typical(NamedTuple):
    # None where any batch will do, as all have one shape, or where batches cannot be chosen.
    indices: list[Any] | None
    batch: Any
    # The part of all tokens that is no padding, and the real tokens in a sample.
    real_share: float
    sample_tokens: float


def typical(drawn: Iterator[tuple[list[Any] | None, Any]], size: int) -> Typical | None:
    """Of the batches that can be loaded in a moment, the one whose padded size is nearest the mean."""
    seen: list[tuple[list[Any] | None, Any, tokens.Tokens]] = []
    began = time.monotonic()
    for indices, batch in drawn:
        if (counted := tokens.count(batch)) is None:
            return None
        seen.append((indices, batch, counted))
        if any(len(seen) >= count and time.monotonic() - began > seconds for count, seconds in _ENOUGH):
            break
    every = tokens.total([counted for _, _, counted in seen])
    if every is None or not every.real:
        return None
    indices, batch, chosen = min(seen, key=lambda it: abs(it[2].padded - every.padded / len(seen)))
    vary = any(counted.padded != chosen.padded for _, _, counted in seen)
    return Typical(indices if vary else None, batch, every.real / every.padded, every.real / len(seen) / size)
