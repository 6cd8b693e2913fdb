"""Follows one pass over a loader: the batches that it has delivered, and which are still to be used."""

from __future__ import annotations

import itertools
import time
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..shared import protocol
from ..shared.clock import Mark
from . import batches, options, ranks, tokens
from .loaders import Role
from .repeats import WorkerComparison
from .spread import Spread
from .tokens import Tokens


class Ordered(NamedTuple):
    """How a scout came by a batch."""

    order: int
    samples: int
    # Seconds that it took to load. None if it is replayed.
    load: float | None
    # The part of its tokens that counts as real, whatever this one batch holds.
    real_share: float | None = None


class Batch(NamedTuple):
    samples: int
    elements: int
    ready: int | None
    # Which time round the data this is. Above 0 only for a sampler that repeats itself.
    lap: int
    ordered: Ordered | None
    tokens: Tokens | None = None


class Pass:
    """One iterator's life. Batches wait in `unused`, since many scripts read ahead of what they train on."""

    def __init__(self, loader: Any, role: Role, trains: bool, began: Mark) -> None:
        # The script alone decides when a loader and its workers go.
        self.loader = weakref.ref(loader)
        # Only a scout and the checks hold on to it.
        self.held_loader: Any = None
        self.role = role
        self.trains = trains
        self.began = began
        self.options = options.read(loader)
        self.dataset_size = options.length(loader.dataset)
        self.epoch_batches = options.epoch_batches(loader)
        self.unused: deque[Batch] = deque()
        self.fetched = 0
        self.last_fetch = 0.0
        self.last_ordered: Ordered | None = None
        self.holds_text = False
        # Indices of batches that a check puts ahead of the sampler's.
        self.first_draws: deque[Any] = deque()
        self.used = 0
        self.reads_ahead: int | None = None
        self.exhausted = False
        # Among several ranks: the first batch's indices and content.
        self.signature: list[Any] = []
        self.with_gradients = True
        # The loader, once this turns out to train with the wrong options. `restarted` then delivers instead.
        self.restart_on: Any = None
        self.restarted: Any = None
        self._streamed = options.streams(loader)
        self._asked: deque[int | None] = deque()
        self._items_are_batches = options.passes_batches_through(loader)
        self._item_size = options.datasets_batch(loader)
        # Of the workers that deliver now, if the dataset is a stream.
        self.comparison: WorkerComparison | None = None
        if self._streamed:
            self.comparison = WorkerComparison(loader, loader.num_workers, loader.multiprocessing_context)
        self.is_text = self.is_text_alone = False
        seed = protocol.whole_number(protocol.SEED)
        rotates = trains and not role.infers
        self._rotation = options.rotation(loader, seed) if rotates and seed is not None else None
        self.spread = Spread(loader) if role.infers and Spread.suits(loader) else None
        self._spread_batches: Iterator[list[Any]] | None = (
            self.spread.epoch(self.options["batch_size"]) if self.spread else None
        )

    def ask(self, indices: Any) -> Any:
        """Notes the indices of a batch to come, and returns those to load."""
        if not self.signature and ranks.are_several():
            self.signature.append(indices)
        if type(indices) is not list:
            self._asked.append(None)
            return indices
        if self._spread_batches is not None:
            indices = next(self._spread_batches, indices)
        asked = len(indices[0]) if len(indices) == 1 and type(indices[0]) is list else len(indices)
        self._asked.append(self._item_size if self._items_are_batches else asked)
        return self.rotated(indices)

    def rotated(self, indices: list[Any]) -> list[Any]:
        if self._rotation is None or type(indices[0]) is not int:
            return indices
        offset, size = self._rotation
        return [(index + offset) % size for index in indices]

    def deliver(self, batch: Any, ready: int | None, ordered: Ordered | None) -> None:
        asked = ordered.samples if ordered else self._asked.popleft() if self._asked else None
        samples, elements = batches.count(batch, asked, self._streamed)
        lap = self.fetched // self.epoch_batches if self.epoch_batches and not self._streamed else 0
        self.unused.append(Batch(samples, elements, ready, lap, ordered, self._count_tokens(batch, ordered)))
        if len(self.signature) == 1:
            self.signature.append(batches.fingerprint(batch))
        self.holds_text = self.holds_text if self.fetched else batches.holds_text(batch)
        self.last_ordered = ordered
        self.fetched += 1
        self.last_fetch = time.monotonic()

    def _count_tokens(self, batch: Any, ordered: Ordered | None) -> Tokens | None:
        counted = tokens.count(batch) if self.is_text or not self.fetched else None
        if counted and not self.fetched:
            self.is_text, self.is_text_alone = True, not tokens.has_media(batch)
            if self.trains and ordered is None:
                self._spread_out()
        if counted and ordered and ordered.real_share:
            real = round(counted.padded * ordered.real_share)
            return Tokens(real, counted.padded - real)
        return counted

    def _spread_out(self) -> None:
        """A sampler that sorts texts by length would give a short trial only the longest."""
        loader = self.loader()
        if self.spread is None and loader is not None and Spread.suits(loader):
            self.spread = Spread(loader)
            epoch = self.spread.epoch(self.options["batch_size"], ends_first=False)
            self._spread_batches = itertools.islice(epoch, len(self._asked) + 1, None)
