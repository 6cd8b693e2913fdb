"""Draws whole batches of any size from the script's own sampler, without end."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..measure import options
from ..measure.passes import Pass
from ..measure.spread import Spread


class Indices:
    def __init__(self, loader: Any, source: Pass) -> None:
        self._loader, self._source = loader, source
        self._regroups = options.batches_plainly(loader)
        self._spread = source.spread
        self._batches = self._epochs()
        self._singly = itertools.chain.from_iterable(self._batches)

    def draw(self, size: int, for_replay: bool = False) -> list[Any]:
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
