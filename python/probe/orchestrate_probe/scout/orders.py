"""Says which order each batch is to follow. All ranks get the same answer for their nth batch."""

from __future__ import annotations

import json
import time
from typing import Any, Generic, NamedTuple, TypeVar

_LOOK_EVERY = 0.01
# Rank 0 binds all ranks to an order for about this long at a time.
_LEASE_SECONDS = 0.05


class Order(NamedTuple):
    order: int
    batch: int
    workers: int
    replay: bool
    # None leaves activation checkpointing as the job started with it.
    checkpointing: bool | None = None


Kind = TypeVar("Kind", bound=NamedTuple)


class OrderFile(Generic[Kind]):
    """The file that the parent appends to."""

    def __init__(self, path: str, kind: type[Kind]) -> None:
        self._path, self._kind = path, kind
        self._newest: Kind | None = None
        self._read_up_to = 0
        self._looked = 0.0

    def next(self) -> Kind:
        """The newest order. Waits for the first."""
        if time.monotonic() - self._looked > _LOOK_EVERY:
            self._look()
        while self._newest is None:
            time.sleep(_LOOK_EVERY)
            self._look()
        return self._newest

    def _look(self) -> None:
        self._looked = time.monotonic()
        try:
            with open(self._path, "rb") as file:
                file.seek(self._read_up_to)
                lines = [line for line in file if line.endswith(b"\n")]
        except FileNotFoundError:
            return
        self._read_up_to += sum(map(len, lines))
        if lines:
            keys = json.loads(lines[-1])
            self._newest = self._kind._make(map(keys.get, self._kind._fields))


class SharedOrders:
    """Rank 0 reads the file, and leaves a lease in the ranks' store: an order, and the batches it covers.

    That takes no collective operation, so it cannot get out of turn with the script's own.
    """

    def __init__(self, file: OrderFile[Order] | None, store: Any) -> None:
        self._file, self._store = file, store
        self._order: Order | None = None
        self._leases = self._length = self._left = 0
        self._began = 0.0

    def next(self) -> Order:
        if not self._left or self._order is None:
            self._leases += 1
            key = f"orchestrate/scout/{self._leases}"
            if self._file is not None:
                self._store.set(key, json.dumps(self._new_lease(self._file.next())))
            order, self._length = json.loads(self._store.get(key))
            self._order, self._left, self._began = Order(*order), self._length, time.monotonic()
        self._left -= 1
        return self._order

    def _new_lease(self, order: Order) -> tuple[Order, int]:
        if order != self._order:
            return order, 1
        # It grows slowly, as batches may be fetched in bursts.
        short = time.monotonic() - self._began < _LEASE_SECONDS
        return order, self._length + 1 if short else max(1, self._length // 2)
