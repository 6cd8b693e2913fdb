"""Delivers the batches that the orders ask for, in place of the training loader."""

from __future__ import annotations

import time
from typing import Any

from .. import torch_internals
from ..measure import options
from ..measure.passes import Ordered, Pass
from ..measure.repeats import WorkerComparison
from .indices import Indices
from .orders import Order
from .pool import Pool
from .replay import Replay
from .stream import StreamPool


class Supply:
    def __init__(self, loader: Any, source: Pass, most_workers: int) -> None:
        own = dict(source.role.own)
        own["prefetch_factor"] = source.options["prefetch_factor"] or own["prefetch_factor"]
        samples = _epoch_samples(loader)
        began = time.monotonic()
        self._pool: Pool | StreamPool
        if options.streams(loader):
            self._pool, workers = StreamPool(loader, own), 0
        else:
            workers = max(most_workers, own["num_workers"], source.options["num_workers"])
            workers = workers if source.role.most_workers is None else min(workers, source.role.most_workers)
            self._pool = Pool(loader, own, workers, Indices(loader, source))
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
        if not order.replay:
            batch, seconds = self._pool.next(size, order.workers)
            return batch, Ordered(order.order, size, seconds)
        if self._replay is None:
            self._replay = Replay(lambda: self._pool.batch_to_replay(size))
        return self._replay.next(), Ordered(order.order, size, None)


def _epoch_samples(loader: Any) -> int | None:
    """accelerate shares out the batches among the ranks, and leaves the sampler whole."""
    samples = options.rank_samples(loader)
    return samples and -(-samples // getattr(options.batch_sampler(loader), "num_processes", 1))
