"""Draws whole batches of any size from the script's own sampler, without end."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..measure import options
from ..measure.passes import Pass
from ..measure.spread import Spread

# A survey draws about so many samples, in at least so many batches.
SURVEYED_SAMPLES, _SURVEYED_BATCHES = 512, 16


class Indices:
    def __init__(self, loader: Any, source: Pass) -> None:
        self._loader, self._source = loader, source
        self._regroups = options.regroups(loader)
        self._spread = source.spread
        self._batches = self._epochs()
        self._singly = itertools.chain.from_iterable(self._batches)
        # For a size, the batch to draw every time.
        self.fixed: dict[int, list[Any]] = {}
        self._surveyed: list[Any] = []

    def survey(self, size: int) -> Iterator[list[Any]]:
        """Batches that stand for the epoch. As far as the sampler allows, each size gets the same samples."""
        first = self.draw(size)
        if self._spread:
            yield from self._spread.survey(size, _SURVEYED_BATCHES, SURVEYED_SAMPLES)
            return
        for start in range(0, max(SURVEYED_SAMPLES, _SURVEYED_BATCHES * size), size):
            drawn = self.draw(size) if start else first
            if self._regroups:
                self._surveyed += drawn[: max(0, start + size - len(self._surveyed))]
                drawn = self._surveyed[start : start + size]
            yield drawn

    def draw(self, size: int, for_replay: bool = False) -> list[Any]:
        if size in self.fixed:
            return list(self.fixed[size])
        if self._regroups and self._spread is None:
            return self._source.rotated(list(itertools.islice(self._singly, size)))
        # The sampler chooses which samples go together, so it must know the size.
        resized = {**options.read(self._loader), "batch_size": size}
        if not self._regroups and options.write(self._loader, resized):
            self._batches = self._epochs()
            self._spread = self._spread and Spread(self._loader)
        return self._spread.draw(size, for_replay) if self._spread else list(next(self._batches))

    def _epochs(self) -> Iterator[Any]:
        while True:
            batch = None
            for batch in options.batch_sampler(self._loader):
                yield batch
            if batch is None:
                raise RuntimeError("orchestrate: the batch is larger than the dataset")
