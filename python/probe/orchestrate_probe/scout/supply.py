"""Delivers the batches that the orders ask for, in place of the training loader."""

from __future__ import annotations

import time
from typing import Any

from .. import torch_internals
from ..measure import options
from ..measure.passes import Ordered, Pass
from ..measure.repeats import WorkerComparison
from . import texts
from .indices import Indices
from .orders import Order
from .pool import Pool
from .replay import Replay, cloned, copy_containers
from .stream import StreamPool


class Supply:
    def __init__(self, loader: Any, source: Pass, most_workers: int) -> None:
        own = dict(source.role.own)
        own["prefetch_factor"] = source.options["prefetch_factor"] or own["prefetch_factor"]
        samples = _epoch_samples(loader)
        began = time.monotonic()
        self._pool: Pool | StreamPool
        self._indices = Indices(loader, source)
        if options.streams(loader):
            self._pool, workers = StreamPool(loader, own), 0
        else:
            workers = max(most_workers, own["num_workers"], source.options["num_workers"])
            workers = workers if source.role.most_workers is None else min(workers, source.role.most_workers)
            self._pool = Pool(loader, own, workers, self._indices)
        self.facts = {
            "samples": samples,
            "most_workers": source.role.most_workers,
            "drop_last": options.drops_last(loader),
            "persistent_workers": bool(own["persistent_workers"]),
            "worker_start_seconds": round((time.monotonic() - began) / workers, 4) if workers else None,
        }
        self._loader, self._context = loader, own[torch_internals.WORKER_CONTEXT]
        self._samples = samples
        self._order: Order | None = None
        self._replay: Replay | None = None
        self._is_text = source.is_text_alone
        self._typical: dict[int, texts.Typical | None] = {}
        if first := self._typical_of(source.options["batch_size"]):
            self.facts["sample_tokens"] = round(first.sample_tokens, 2)

    def size(self, order: Order) -> int:
        return min(order.batch, self._samples or order.batch)

    def comparison(self, order: Order) -> WorkerComparison | None:
        is_split = options.streams(self._loader) and not order.replay
        return WorkerComparison(self._loader, order.workers, self._context) if is_split else None

    def ready(self, order: Order) -> int | None:
        if order.replay or not order.workers:
            return None
        return self._pool.ready() if order == self._order else 0

    def next(self, order: Order) -> tuple[Any, Ordered]:
        size = self.size(order)
        if order != self._order:
            self._pool.drop_work()
            if self._order is not None and size != self.size(self._order):
                self._replay = None
            self._order = order
        typical = self._typical_of(size)
        real_share = typical.real_share if typical else None
        if not order.replay:
            batch, seconds = self._pool.next(size, order.workers)
            return batch, Ordered(order.order, size, seconds, real_share)
        if self._replay is None and typical:
            self._replay = Replay(lambda: copy_containers(typical.batch, cloned))
        elif self._replay is None:
            self._replay = Replay(lambda: self._pool.batch_to_replay(size))
        return self._replay.next(), Ordered(order.order, size, None, real_share)

    def _typical_of(self, size: int) -> texts.Typical | None:
        if self._is_text and size not in self._typical:
            typical = self._typical[size] = texts.typical(self._pool.survey(size), size)
            self._pool.drop_work()
            if typical and typical.indices:
                self._indices.fixed[size] = typical.indices
        return self._typical.get(size)


def _epoch_samples(loader: Any) -> int | None:
    """accelerate shares out the batches among the ranks, and leaves the sampler whole."""
    samples = options.rank_samples(loader)
    return samples and -(-samples // getattr(options.batch_sampler(loader), "num_processes", 1))
