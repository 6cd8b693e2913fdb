"""Reads the sizes of as many samples as the time allows."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import torch_internals
from . import reading
from .sizes import Measure, MeasureAndKeep, Shapes, total

_MOST_WORKERS = 8
# Each task is about this long, so that the scan can end on time.
_TASK_SECONDS = 0.03
_STREAM_TASK = 16
# What is read of a dataset that has hints: the largest by each, and so many in all.
_LARGEST_BY_HINT, _WITH_HINTS = 64, 512
# The rank correlation from which a hint is believed.
_TELLING = 0.8


class Table(NamedTuple):
    """For each part of a sample, a row of dimensions for each sample. That of an unseen one is zeros."""

    parts: list[torch.Tensor]
    seen: torch.Tensor

    def varying(self) -> list[torch.Tensor]:
        return [part for part in self.parts if (part[self.seen] != part[self.seen[0]]).any()]


def _table(sizes: list[Shapes], seen: torch.Tensor, samples: int) -> Table:
    # Like samples share one object, so most of the work is done once for each.
    distinct = list({id(size): size for size in sizes}.values())
    number = {id(size): at for at, size in enumerate(distinct)}
    which = torch.tensor([number[id(size)] for size in sizes])
    parts = []
    for place, width in {place: len(shape) for size in distinct for place, shape in size.items()}.items():
        rows = [(*size.get(place, (0,)), *[1] * width)[:width] for size in distinct]
        parts.append(torch.zeros(samples, width))
        parts[-1][seen] = torch.tensor(rows, dtype=torch.float32)[which]
    return Table(parts, seen)


def _read(loader: Any, keys: Iterator[Any], count: int, workers: int, seconds: float) -> list[Shapes]:
    """Stops after `seconds`, or twice that if it can then have them all."""
    task = 1

    def tasks() -> Iterator[list[Any]]:
        while some := list(itertools.islice(keys, task)):
            yield some

    sizes: list[Shapes] = []
    began = None
    results = iter(reading.like(loader, Measure(reading.Collate(loader)), workers, batch_sampler=tasks()))
    for some in results:
        sizes += some
        # The first sample may open files or build an index.
        began = began or time.monotonic()
        spent = time.monotonic() - began + 1e-4
        task = max(1, min(2 * len(some), int(_TASK_SECONDS * len(sizes) / spent / max(1, workers))))
        if spent > seconds and spent * count / len(sizes) > 2 * seconds:
            break
    torch_internals.stop_workers(results)
    return sizes


def scan(
    loader: Any,
    keys: Sequence[Any],
    order: torch.Tensor,
    hints: list[torch.Tensor],
    in_worker: bool,
    seconds: float,
) -> Table:
    """Reads `keys` in this `order`. With `hints` that tell the sizes, a few samples stand for all."""
    workers = min(_MOST_WORKERS, len(os.sched_getaffinity(0)))
    sizes: list[Shapes] = []

    def read_up_to(end: int, seconds: float) -> Table:
        # Workers take a while to start, so a dataset that needs none gets a moment without.
        for count, limit in [*([] if in_worker else [(0, seconds / 5)]), (workers, seconds)]:
            rest = order[len(sizes) : end]
            wanted = (keys[at] for some in rest.split(4096) for at in some.tolist())
            try:
                sizes.extend(_read(loader, wanted, len(rest), count, limit) if len(rest) else [])
            except Exception:
                if not sizes:
                    raise
        return _table(sizes, order[: len(sizes)], len(keys))

    if hints and len(keys) > _WITH_HINTS:
        largest = torch.cat([hint.topk(_LARGEST_BY_HINT).indices for hint in hints]).unique()
        order = torch.cat([largest, order[~torch.isin(order, largest)]])
        if whole := _completed(read_up_to(_WITH_HINTS, seconds / 2), hints):
            return whole
    return read_up_to(len(order), seconds)


def _ranks(values: torch.Tensor) -> torch.Tensor:
    return torch.searchsorted(values.sort().values, values.contiguous()).float()


def _completed(table: Table, hints: list[torch.Tensor]) -> Table | None:
    """Gives each sample the size of the seen one that is next above it by the hint that tells best."""
    parts = []
    for part in table.varying():
        sizes = _ranks(part[table.seen].prod(1))
        fits = [torch.corrcoef(torch.stack([sizes, _ranks(hint[table.seen])]))[0, 1] for hint in hints]
        fit, best = torch.stack(fits).nan_to_num().max(0)
        if fit < _TELLING:
            return None
        known, at = hints[best][table.seen].sort()
        above = torch.searchsorted(known, hints[best]).clamp(max=len(known) - 1)
        parts.append(part[table.seen[at][above]])
        parts[-1][table.seen] = part[table.seen]
    return Table(parts, torch.arange(len(hints[0])))


class StreamScan(NamedTuple):
    table: Table
    is_whole: bool
    # Pickled samples.
    usual: list[bytes]
    largest: bytes


def scan_stream(loader: Any, seconds: float) -> StreamScan:
    """In workers, which leave the script's own place in the stream as it is."""
    measure = MeasureAndKeep(reading.Collate(loader))
    results = iter(reading.like(loader, measure, max(1, loader.num_workers), batch_size=_STREAM_TASK))
    sizes: list[Shapes] = []
    usual: list[bytes] = []
    largest, began, is_whole = (-1.0, b""), None, True
    for some, first, its_largest in results:
        sizes += some
        usual += [first][: _STREAM_TASK - len(usual)]
        largest = max(largest, (max(map(total, some)), its_largest))
        began = began or time.monotonic()
        if time.monotonic() - began > seconds:
            is_whole = False
            break
    torch_internals.stop_workers(results)
    return StreamScan(_table(sizes, torch.arange(len(sizes)), len(sizes)), is_whole, usual, largest[1])
