"""Draws whole batches of any size from the script's own sampler, without end."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..measure import options
from ..measure.passes import Pass


class Indices:
    def __init__(self, loader: Any, source: Pass) -> None:
        self._loader, self._source = loader, source
        self._regroups = options.batches_plainly(loader)
        self._batches = self._epochs()
        self._singly = itertools.chain.from_iterable(self._batches)

    def draw(self, size: int) -> list[Any]:
        if self._regroups:
            return self._source.rotated(list(itertools.islice(self._singly, size)))
        # The sampler chooses which samples go together, so it must know the size.
        if options.write(self._loader, {**options.read(self._loader), "batch_size": size}):
            self._batches = self._epochs()
        return list(next(self._batches))

    def _epochs(self) -> Iterator[Any]:
        while True:
            batch = None
            for batch in options.batch_sampler(self._loader):
                yield batch
            if batch is None:
                raise RuntimeError("orchestrate: the batch is larger than the dataset")
