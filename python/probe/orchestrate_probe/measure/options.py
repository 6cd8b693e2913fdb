"""Reads and changes the options of a built DataLoader, in place, and keeps them legal together."""

from __future__ import annotations

import functools
import inspect
import random
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils import data

from .. import torch_internals
from .shield import warn
from .web_dataset import batching_stage

# The options that need workers, and what they must be without any.
_WITHOUT_WORKERS = {
    "prefetch_factor": None,
    "persistent_workers": False,
    "timeout": 0,
    torch_internals.WORKER_CONTEXT: None,
}
_BATCH_SIZE = re.compile(r"(?i)_?(mini|micro|train)?_?batch_?size")
_WHOLE_DATASET = {"RandomSampler", "SeedableRandomSampler", "SequentialSampler", "DistributedSampler"}
_PLAIN_BATCHING = {"BatchSampler", "BatchSamplerShard", "_RepeatSampler", "_IndexBatchSamplerWrapper"}


class _ProbeAsks(threading.local):
    """A scout stretches `len(loader)` for the script, but not for the probe."""

    length = False


probe_asks = _ProbeAsks()


def read(loader: Any) -> dict[str, Any]:
    """The options that `write` can change. `batch_size` is None where the loader has no say in it."""
    sized = _sized_samplers(loader)
    options = {name: vars(loader).get(name) for name in ("num_workers", "pin_memory", *_WITHOUT_WORKERS)}
    return {**options, "batch_size": sized[-1].batch_size if sized else None}


def merged(own: Mapping[str, Any], forced: Mapping[str, Any], most_workers: int | None) -> dict[str, Any]:
    """The script's options with the trial's laid over them."""
    options = {**own, **forced}
    if most_workers is not None:
        options["num_workers"] = min(options["num_workers"], most_workers)
    if own["batch_size"] is None:
        options["batch_size"] = None
    if options["num_workers"] == 0:
        options.update(_WITHOUT_WORKERS)
    elif options["prefetch_factor"] is None:
        options["prefetch_factor"] = 2
    return options


def write(loader: Any, options: Mapping[str, Any]) -> bool:
    """Sets the options for the loader's next pass, and says whether any changed."""
    if read(loader) == options:
        return False
    attributes = vars(loader)
    attributes.update({name: value for name, value in options.items() if name != "batch_size"})
    if options["batch_size"] is not None:
        for sampler in _sized_samplers(loader):
            sampler.batch_size = options["batch_size"]
        if attributes["batch_size"] is not None and not sampler_batches(loader):
            attributes["batch_size"] = options["batch_size"]
    # Persistent workers belong to the old options.
    torch_internals.drop_persistent_workers(loader)
    return True


def legal_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A constructor's keyword arguments, less those that it would refuse because it has no workers."""
    if (args[5] if len(args) > 5 else kwargs.get("num_workers", 0)) != 0:
        return kwargs
    names = ("prefetch_factor", "persistent_workers", "timeout", "multiprocessing_context")
    refused = [name for name in names if kwargs.get(name)]
    if refused:
        warn(f"to run with 0 workers, the script must stop passing {' and '.join(refused)} to DataLoader")
    return {name: value for name, value in kwargs.items() if name not in refused}


def shuffles(loader: Any) -> bool:
    sampler = _samplers(loader)[-1]
    if hasattr(sampler, "shuffle"):
        return sampler.shuffle is True
    return "Random" in type(sampler).__name__


def draws_at_random(loader: Any) -> bool:
    """Whether each epoch is the whole dataset, in any order."""
    sampler = _samplers(loader)[-1]
    source = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
    return (
        type(sampler).__name__ in _WHOLE_DATASET
        and shuffles(loader)
        and length(source) == length(loader.dataset)
    )


def drops_last(loader: Any) -> bool:
    return any(getattr(sampler, "drop_last", None) is True for sampler in _sized_samplers(loader))


def streams(loader: Any) -> bool:
    return isinstance(loader.dataset, data.IterableDataset)


def length(sized: Any, measure: Callable[[Any], int] = len) -> int | None:
    try:
        return measure(sized)
    except (TypeError, NotImplementedError):
        return None


def epoch_batches(loader: Any) -> int | None:
    probe_asks.length = True
    try:
        return length(loader, torch_internals.loader_length)
    finally:
        probe_asks.length = False


def rank_samples(loader: Any) -> int | None:
    """The samples that one rank draws in an epoch."""
    return length(loader.dataset if streams(loader) else _samplers(loader)[-1])


def indices(loader: Any) -> Sequence[Any]:
    """The indices of one epoch, before they are batched."""
    sampler = _samplers(loader)[-1]
    return range(len(sampler)) if type(sampler) is data.SequentialSampler else list(sampler)


def rotation(loader: Any, seed: int) -> tuple[int, int] | None:
    """An offset to add to each index, and the size to wrap at, so that trials start at different files.

    It leaves the script's random numbers alone, and is the same on all ranks. It is safe only where the
    sampler treats all indices alike.
    """
    sampler = _samplers(loader)[-1]
    if streams(loader) or type(sampler).__name__ not in _WHOLE_DATASET:
        return None
    # Tensors are read from no file, and at a million samples a second the offset would cost time.
    if isinstance(loader.dataset, data.TensorDataset):
        return None
    if not batches_plainly(loader):
        return None
    # Data that is padded and read in order may be sorted by length, and trials would get unequal work.
    if not shuffles(loader) and loader.collate_fn is not data.default_collate:
        return None
    size = length(loader.dataset)
    if not size or size != length(getattr(sampler, "data_source", getattr(sampler, "dataset", None))):
        return None
    return random.Random(seed).randrange(size), size


def batches_plainly(loader: Any) -> bool:
    """Whether a batch is just the next so many of the sampler's indices."""
    *batching, _ = _samplers(loader)
    return bool(batching) and all(map(_passes_batches_on, batching))


def regroups(loader: Any) -> bool:
    """Whether its indices make batches of any size. Those that are grouped for one size do not."""
    return batches_plainly(loader) and all(it is not _samplers(loader)[-1] for it in _sized_samplers(loader))


def _passes_batches_on(layer: Any) -> bool:
    """A wrapper that holds nothing but a batch sampler can do little else than repeat it."""
    held = [type(value) for value in vars(layer).values()]
    return type(layer).__name__ in _PLAIN_BATCHING or held == [data.BatchSampler]


def batch_sampler(loader: Any) -> Any:
    """What yields the indices of each batch, if anything does."""
    plain = loader.batch_sampler is not None and not sampler_batches(loader)
    return loader.batch_sampler if plain else loader.sampler


def sampler_batches(loader: Any) -> bool:
    """Whether each index is itself a batch, as with `sampler=BatchSampler(...)`."""
    return isinstance(loader.sampler, data.BatchSampler)


def passes_batches_through(loader: Any) -> bool:
    """Whether each item of the dataset is a whole batch, which a loader with `batch_size=1` hands on."""
    was_given_one = loader.batch_size == 1 and not vars(loader).get("_orchestrate_own", {}).get("batch_size")
    if not was_given_one or sampler_batches(loader):
        return False
    size = datasets_batch(loader)
    return size > 1 if size else _takes_batch_size(type(loader.dataset).__init__)


def datasets_batch(loader: Any) -> int | None:
    attributes = getattr(loader.dataset, "__dict__", {}).items()
    return next((it for name, it in attributes if type(it) is int and _BATCH_SIZE.fullmatch(name)), None)


@functools.cache
def _takes_batch_size(constructor: Any) -> bool:
    return any(map(_BATCH_SIZE.fullmatch, inspect.signature(constructor).parameters))


def _samplers(loader: Any) -> list[Any]:
    """The loader's samplers, each wrapping the next."""
    chain = [batch_sampler(loader)]
    while len(chain) < 8:
        attributes = getattr(chain[-1], "__dict__", {})
        batching = (value for value in attributes.values() if isinstance(value, data.BatchSampler))
        inner = next(batching, attributes.get("batch_sampler", attributes.get("sampler")))
        if inner is None:
            break
        chain.append(inner)
    return chain


def _sized_samplers(loader: Any) -> list[Any]:
    if loader.batch_size is None and (stage := batching_stage(loader.dataset)) is not None:
        return [stage]
    if passes_batches_through(loader):
        return []
    chain = _samplers(loader)
    if loader.batch_size is not None and not sampler_batches(loader):
        own = [sampler for sampler in chain if isinstance(sampler, data.BatchSampler)][:1]
        chain = [*own, *(sampler.sampler for sampler in own if type(sampler) is data.BatchSampler)]
    sized = [sampler for sampler in chain if type(getattr(sampler, "__dict__", {}).get("batch_size")) is int]
    # Below plain batching, another `batch_size` than that one's means something else.
    is_below = len(sized) > 1 and type(sized[-2]) is data.BatchSampler and not sampler_batches(loader)
    return sized[:-1] if is_below and sized[-1].batch_size != sized[-2].batch_size else sized
