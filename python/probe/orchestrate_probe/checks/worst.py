"""Finds the worst batches that a loader's sampler can be expected to make.

The largest samples never all meet in one shuffled batch, and to provide for that would cost speed. So the
run's epochs are drawn, on the sizes alone, and their worst batches are kept.
"""

from __future__ import annotations

import itertools
import math
import pickle
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from .. import torch_internals
from ..measure import options
from ..scout.replay import repeated
from . import hints, reading
from .scan import Table, scan, scan_stream

_MOST_DRAWN = 1_000_000
_MOST_BATCHES = 3
# A batch that comes this near to the worst by some measure stands for it.
_NEAR = 0.9
# The growth from the nth largest sample to the largest is taken to go on in the data that was not seen.
_TAIL = 16
_LEAST_MARGIN, _MOST_MARGIN = 1.1, 1.5
# A stream of unknown length is taken to be so many times what was read.
_UNSEEN_STREAM = 100


def _margin(table: Table, unseen_times: float) -> float:
    """1 where the largest samples are all one size, as when the script truncates them."""
    growths = []
    for part in table.varying():
        largest = part[table.seen].prod(1).topk(min(_TAIL, len(table.seen))).values
        growths.append(float(largest[0] / largest[-1].clamp(min=1)))
    if unseen_times <= 1 or max(growths, default=1) <= 1:
        return 1.0
    return min(max(math.pow(max(growths), math.log(unseen_times, _TAIL)), _LEAST_MARGIN), _MOST_MARGIN)


def _costs(parts: list[torch.Tensor], batches: torch.Tensor) -> torch.Tensor:
    """A row for each batch. Each part may be padded or joined, or cost by its largest sample."""
    costs = []
    for part in parts:
        # A batch is filled up with -1, which takes the row of zeros.
        sizes = torch.cat([part, torch.zeros_like(part[:1])])[batches]
        each = sizes.prod(2)
        costs += [sizes.amax(1).prod(1) * (batches >= 0).sum(1), each.sum(1), each.amax(1)]
    return torch.stack(costs, 1)


def _covering(costs: torch.Tensor) -> list[int]:
    """A few rows that between them come near the worst in every column."""
    shares = costs / costs.amax(0).clamp(min=1)
    chosen: list[int] = []
    while shares.shape[1] and len(chosen) < _MOST_BATCHES:
        chosen.append(int((shares * (shares >= _NEAR)).sum(1).argmax()))
        shares = shares[:, shares[chosen[-1]] < _NEAR]
    return chosen


class Worst:
    """For a dataset that is read by index."""

    def __init__(self, loader: Any, in_worker: bool, seconds: float, epochs: int) -> None:
        self._epochs = epochs
        self._shuffled: list[torch.Tensor] = []
        self._reader = reading.Reader(loader, in_worker)
        self.regroups = options.batches_plainly(loader) and not options.sampler_batches(loader)
        self._random = torch.Generator().manual_seed(0)
        self._drawn: list[list[int]] = []
        self._keys: Sequence[Any]
        if self.regroups and options.draws_at_random(loader):
            self._keys = range(len(loader.dataset))
            order = torch.randperm(len(self._keys), generator=self._random)
        else:
            order = self._follow_sampler(loader, seconds / 4)
        by_index = all(type(key) is int for key in self._keys[:8])
        known = [hint[torch.as_tensor(self._keys)] for hint in hints.of(loader.dataset)] if by_index else []
        self._table = scan(loader, self._keys, order, known, in_worker, seconds)
        self._parts = self._table.varying()
        self.varies = bool(self._parts)
        self.seen, self.of = len(self._table.seen), max(len(self._keys), self._wanted(loader))
        self.margin = _margin(self._table, self.of / self.seen) if reading.collates(loader) else 1.0
        self.times_usual: float | None = None

    def _wanted(self, loader: Any) -> int:
        """The samples of an epoch, if the sampler was not followed through one."""
        return 0 if not self._drawn or self._saw_an_epoch else options.rank_samples(loader) or 0

    def _follow_sampler(self, loader: Any, seconds: float) -> torch.Tensor:
        """Lists its batches for some epochs. Gives the order in which to read their samples."""
        places: dict[str, int] = {}
        keys: list[Any] = []
        deadline, self._saw_an_epoch = time.monotonic() + seconds, False

        def place(key: Any) -> int:
            if (at := places.setdefault(repr(key), len(keys))) == len(keys):
                keys.append(key)
            return at

        for _ in range(self._epochs):
            epoch = iter(reading.draws(loader))
            in_time = itertools.takewhile(lambda _: time.monotonic() < deadline or not keys, epoch)
            drawn = [list(map(place, draw)) for draw in in_time]
            repeats = drawn == self._drawn
            self._drawn += drawn
            self._saw_an_epoch |= time.monotonic() < deadline
            if repeats or time.monotonic() > deadline:
                break
        self._keys = keys
        # Neighbours stay together, so that a scan that is cut short has seen whole batches.
        runs = torch.arange(len(keys)).split(max(map(len, self._drawn)))
        return torch.cat([runs[at] for at in torch.randperm(len(runs), generator=self._random).tolist()])

    def _batches(self, size: int) -> torch.Tensor:
        seen = self._table.seen
        if not self._drawn:
            size = min(size, len(seen))
            rounds = max(1, min(self._epochs * self.of, _MOST_DRAWN) // len(seen))
            # The same for every size and every process, so that a scout and its confirmation agree.
            shuffles = (seen[torch.randperm(len(seen), generator=self._random)] for _ in range(rounds))
            drawn = self._shuffled = self._shuffled or list(shuffles)
            # The last batch of each round is filled up from its first, so that no sample is left out.
            return torch.cat([torch.cat([one, one[: -len(one) % size]]) for one in drawn]).view(-1, size)
        if self.regroups:
            drawn = list(torch.tensor(list(itertools.chain.from_iterable(self._drawn))).split(size))
        else:
            drawn = list(map(torch.tensor, self._drawn))
        return pad_sequence(drawn, batch_first=True, padding_value=-1)

    def draws(self, size: int) -> list[list[Any]]:
        """The keys of each worst batch, the very worst first. Only a loader that `regroups` heeds `size`."""
        batches = self._batches(size)
        costs = _costs(self._parts, batches)
        rows = _covering(costs)
        usual = costs[costs.sum(1) > 0].median(0).values.clamp(min=1)
        self.times_usual = round(float((costs.amax(0) / usual).max()), 1)
        chosen = [[self._keys[at] for at in batches[row].tolist() if at >= 0] for row in rows]
        least = min(size, self.of) if self.regroups and not self._drawn else 0
        return [self._enlarged(keys, max(least, len(keys))) for keys in chosen]

    def _enlarged(self, keys: list[Any], size: int) -> list[Any]:
        return list(itertools.islice(itertools.cycle(keys), round(size * self.margin)))

    def load(self, draw: list[Any]) -> Any:
        return self._reader.batch(draw)


class WorstOfStream:
    """A stream's worst batch is its largest sample among usual ones."""

    def __init__(self, loader: Any, seconds: float) -> None:
        self._loader, self._scan = loader, scan_stream(loader, seconds)
        table = self._scan.table
        self.regroups = reading.collates(loader)
        self.varies = bool(table.varying())
        self.seen = len(table.seen)
        self.of = self.seen if self._scan.is_whole else options.length(loader.dataset)
        unseen_times = self.of / self.seen if self.of else _UNSEEN_STREAM
        self.margin = _margin(table, unseen_times) if self.regroups else 1.0
        self.times_usual: float | None = None

    def draws(self, size: int) -> list[list[Any]]:
        size = round(size * self.margin) if self.regroups else 1
        usual = list(map(pickle.loads, self._scan.usual))
        return [[pickle.loads(self._scan.largest), *repeated(usual, size - 1)]]

    def load(self, draw: list[Any]) -> Any:
        batch = reading.Collate(self._loader)(draw)
        return (
            torch_internals.pinned(batch) if self._loader.pin_memory and torch.cuda.is_available() else batch
        )


def may_vary(loader: Any, holds_text: bool) -> bool:
    """The default collate function stacks, so it takes nothing but text in different sizes."""
    stacks = loader.collate_fn is torch.utils.data.default_collate and (loader.batch_size or 0) != 1
    return holds_text or not stacks or not reading.collates(loader)


def find(loader: Any, in_worker: bool, seconds: float, epochs: int) -> Worst | WorstOfStream:
    return (
        WorstOfStream(loader, seconds)
        if options.streams(loader)
        else Worst(loader, in_worker, seconds, epochs)
    )
