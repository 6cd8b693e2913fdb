"""Tells whether a stream's workers each deliver all of it, in whatever order."""

from __future__ import annotations

import functools
import mmap
import multiprocessing
from collections import Counter
from typing import Any

import torch

from .. import torch_internals
from . import batches, options

# Of each of the first two workers.
_BATCHES_COMPARED = 64
_VALUES_COMPARED = 1024
# Data may hold a sample twice, but then one worker is as likely to get both. So it takes this many samples
# that both workers delivered, and four more for each that one of them delivered twice.
_FEWEST_SHARED = 16


@functools.cache
def _worker_asked() -> mmap.mmap:
    """Shared with the workers that are forked later. Set once one has looked up which worker it is."""
    return mmap.mmap(-1, 1)


def watch() -> None:
    torch_internals.when_worker_info_is_read(lambda: _worker_asked().__setitem__(0, 1))


class WorkerComparison:
    """Takes the batches of one set of workers, which deliver in turn. It is made before they start."""

    def __init__(self, loader: Any, workers: int, context: Any) -> None:
        self._workers = workers
        self._asked = _worker_asked()
        self._batches = 0
        self._samples: tuple[Counter[Any], Counter[Any]] = (Counter(), Counter())
        # Without a length, a stream may draw new samples without end, and then needs no splitting.
        self._must_ask = (
            options.length(loader.dataset) is not None
            and loader.worker_init_fn is None
            and not isinstance(loader.dataset, torch.utils.data.IterDataPipe)
            and (context or multiprocessing).get_start_method() == "fork"
        )

    def shows_repeats(self, batch: Any) -> bool:
        turn, worker = divmod(self._batches, max(1, self._workers))
        self._batches += 1
        if self._workers < 2 or worker > 1 or turn >= _BATCHES_COMPARED:
            return False
        if worker == 1 and self._must_ask and not self._asked[0]:
            return True
        self._samples[worker].update(_fingerprints(batch))
        first, second = self._samples
        twice = sum(count > 1 for samples in self._samples for count in samples.values())
        return len(first.keys() & second.keys()) >= _FEWEST_SHARED + 4 * twice


def _fingerprints(batch: Any) -> list[tuple[float, ...]]:
    """One for each sample: its first values, and how they change, which more padding does not alter."""
    tensors = [
        a for a in batches.arrays(batch, []) if torch.is_tensor(a) and a.is_cpu and a.dim() and a.numel()
    ]
    columns = []
    for tensor in tensors:
        if len(tensor) == len(tensors[0]) and tensor.layout == torch.strided and not tensor.is_complex():
            rows = tensor.detach().reshape(len(tensor), -1)
            stride = max(1, rows.shape[1] // _VALUES_COMPARED) if tensor.dim() > 2 else 1
            rows = rows[:, ::stride][:, :_VALUES_COMPARED]
            changes = [block.double().diff().square().sum(1) for block in batches.blocks(rows)]
            columns += [rows[:, 0].tolist(), torch.cat(changes).tolist()]
    return list(zip(*columns))
