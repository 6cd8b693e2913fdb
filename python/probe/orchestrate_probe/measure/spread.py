"""Visits batches all over a corpus that is read in order, and so may be sorted by length.

A batch keeps its neighbours, and so its padding. Any few batches in a row are a fair sample of the whole.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from . import options

# Steps of this share round a circle leave the most even gaps.
_GOLDEN = (math.sqrt(5) - 1) / 2


class Spread:
    def __init__(self, loader: Any) -> None:
        self._is_plain = options.regroups(loader)
        # The indices in their order; or whole batches, if the sampler chooses what goes together.
        self._items: Sequence[Any]
        if self._is_plain:
            self._items = options.indices(loader)
        else:
            self._items = list(itertools.islice(options.batch_sampler(loader), options.epoch_batches(loader)))
        self._place = 0.0

    @staticmethod
    def suits(loader: Any) -> bool:
        in_order = not options.streams(loader) and not options.shuffles(loader)
        return in_order and loader.batch_sampler is not None and bool(options.epoch_batches(loader))

    def epoch(self, size: int | None, ends_first: bool = True) -> Iterator[list[Any]]:
        """Each batch once. The two ends may come first, as one of them needs the most memory.

        The last batch stays last, since a script may rely on all others being full.
        """
        step = size if self._is_plain and size else 1
        last = -(-len(self._items) // step) - 1
        stride = next(n for n in itertools.count(round(_GOLDEN * last)) if math.gcd(n, last) == 1)
        ends = range(0, last if ends_first else 0, max(1, last - 1))
        between = (at for turn in range(last) if (at := turn * stride % last) not in ends)
        for at in itertools.chain(ends, between, [last]):
            yield self._batch(at * step, step)

    def draw(self, size: int, typical: bool) -> list[Any]:
        """A batch from the next place, without end, or else from the middle."""
        if not typical:
            self._place = (self._place + _GOLDEN) % 1
        places = max(1, len(self._items) - size + 1) if self._is_plain else len(self._items)
        return self._batch(int((0.5 if typical else self._place) * places), size)

    def survey(self, size: int, places: int, samples: int) -> Iterator[list[Any]]:
        """About so many samples from so many evenly spaced places, which take turns."""
        step = size if self._is_plain else 1
        stride = next(n for n in itertools.count(round(_GOLDEN * places)) if math.gcd(n, places) == 1)
        for offset in range(max(1, samples // (places * size))):
            for turn in range(places):
                middle = ((places // 2 + turn * stride) % places + 0.5) / places
                start = int(middle * len(self._items)) + (
                    offset * step - samples // places // 2 if self._is_plain else offset
                )
                yield self._batch(max(0, min(start, len(self._items) - step)), size)

    def _batch(self, start: int, size: int) -> list[Any]:
        return list(self._items[start : start + size] if self._is_plain else self._items[start])
