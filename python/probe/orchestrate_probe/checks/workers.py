"""What a loader's workers take as an epoch goes on, and lose when it ends."""

from __future__ import annotations

import gc
import mmap
import multiprocessing
import random
import sys
import time
import types
from typing import Any

from torch.utils.data import get_worker_info

from .. import torch_internals
from ..measure import options
from ..shared.gpu import MIB

_SAMPLED, _DEEPEST = 64, 8
# A shorter container holds the dataset's parts, and not an entry for each sample.
_FEWEST_ENTRIES = 1000
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType)


def await_full_queue(iterator: Any, batches: int, seconds: float) -> None:
    """The queue is fullest when the script pauses in mid-epoch, to save or to evaluate."""
    deadline = time.monotonic() + seconds
    while (torch_internals.ready_batches(iterator) or 0) < batches and time.monotonic() < deadline:
        time.sleep(0.01)


def _bytes(item: Any, met: set[int], depth: int) -> float:
    """Of the pages that reading this object writes to. An array's data is not among them."""
    if id(item) in met or isinstance(item, _NOT_DATA) or depth > _DEEPEST:
        return 0
    met.add(id(item))
    if hasattr(item, "dtype"):
        return float(object.__sizeof__(item))
    parts = gc.get_referents(item)
    some = parts[:: max(1, len(parts) // 8)]
    inside = sum(_bytes(part, met, depth + 1) for part in some) * len(parts) / max(1, len(some))
    return min(sys.getsizeof(item), mmap.PAGESIZE) + inside


def _tables(item: Any, met: set[int], depth: int = 0) -> list[tuple[int, float]]:
    """The long containers that a dataset holds: the entries of each, and the bytes of one entry."""
    if id(item) in met or isinstance(item, _NOT_DATA) or depth > _DEEPEST:
        return []
    met.add(id(item))
    if isinstance(item, dict):
        item = list(item.values())
    if not isinstance(item, (list, tuple)):
        return _tables(vars(item), met, depth + 1) if hasattr(item, "__dict__") else []
    if len(item) < _FEWEST_ENTRIES:
        return [table for part in item[:_SAMPLED] for table in _tables(part, met, depth + 1)]
    picks = random.Random(0).sample(range(len(item)), 2 * _SAMPLED)
    # The first half meets what the entries share, such as their keys and small numbers.
    sizes = [_bytes(item[at], met, 0) for at in picks][_SAMPLED:]
    return [(len(item), sum(sizes) / _SAMPLED)]


def yet_to_copy_mb(loader: Any, samples_read: int) -> float:
    """A forked worker counts references in each object that it reads, and so copies that object's page."""
    context = vars(loader).get(torch_internals.WORKER_CONTEXT) or multiprocessing
    workers, samples = loader.num_workers, options.length(loader.dataset)
    if not workers or not samples or context.get_start_method() != "fork":
        return 0.0
    together = 1 if options.shuffles(loader) else options.read(loader)["batch_size"] or 1
    # A sampler that draws with replacement may go through the data many times in an epoch.
    whole = min(1.0, (options.rank_samples(loader) or samples) / samples / workers)
    # Workers that persist get other samples in each epoch, and come to read them all.
    at_last = 1.0 if loader.persistent_workers and together == 1 else whole
    so_far = min(at_last, samples_read / samples / workers)
    copied = 0.0
    for entries, size in _tables(loader.dataset, set()):
        on_a_page = max(1.0, mmap.PAGESIZE / max(size, 1) / together)
        copied += entries * size * ((1 - so_far) ** on_a_page - (1 - at_last) ** on_a_page)
    return round(float(workers * copied / MIB), 1)


def _state(dataset: Any) -> dict[str, int]:
    attributes = getattr(dataset, "__dict__", {})
    inner = _state(attributes["dataset"]) if "dataset" in attributes else {}
    return {
        **inner,
        **{name: len(it) for name, it in attributes.items() if isinstance(it, (dict, list, set))},
    }


class LostState:
    """Stands in for a collate function, to see what a worker adds to its own copy of the dataset."""

    def __init__(self, loader: Any) -> None:
        self._collate, self._before = loader.collate_fn, _state(loader.dataset)
        self._names: Any = multiprocessing.RawArray("c", 256)

    def __call__(self, samples: Any) -> Any:
        if (worker := get_worker_info()) and worker.id == 0:
            grown = (
                name for name, size in _state(worker.dataset).items() if size > self._before.get(name, -1)
            )
            self._names.value = " ".join(grown).encode()[:255]
        return self._collate(samples)

    def names(self) -> list[str]:
        return str(self._names.value, errors="ignore").split()
