"""Reads chosen samples as the script's loader would, and leaves that loader alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .. import torch_internals
from ..measure.loaders import UnwatchedLoader


def collates(loader: Any) -> bool:
    """Whether the loader hands its collate function a list of samples, and not one that is a whole batch."""
    return loader.batch_sampler is not None


def draws(loader: Any) -> Iterable[list[Any]]:
    """The keys of the samples in each batch of an epoch."""
    return map(list, loader.batch_sampler) if collates(loader) else ([key] for key in loader.sampler)


class Collate:
    """The script's collate function, for a list of samples."""

    def __init__(self, loader: Any) -> None:
        self._collate, self._takes_list = loader.collate_fn, collates(loader)

    def __call__(self, samples: list[Any]) -> Any:
        return self._collate(samples if self._takes_list else samples[0])


def like(loader: Any, collate: Callable[[list[Any]], Any], workers: int, **options: Any) -> Any:
    """A loader of the same dataset, whose workers are set up as the script's."""
    if workers:
        options["multiprocessing_context"] = vars(loader).get(torch_internals.WORKER_CONTEXT)
        options["worker_init_fn"] = loader.worker_init_fn
    return UnwatchedLoader(loader.dataset, collate_fn=collate, num_workers=workers, **options)


class Reader:
    """Loads single batches. A dataset may work only in a worker, or only outside one."""

    def __init__(self, loader: Any, in_worker: bool) -> None:
        self._wanted: list[list[Any]] = []
        self._loader = like(
            loader,
            Collate(loader),
            int(in_worker),
            batch_sampler=self._wanted,
            persistent_workers=in_worker,
            pin_memory=loader.pin_memory,
        )

    def batch(self, keys: list[Any]) -> Any:
        self._wanted[:] = [keys]
        return next(iter(self._loader))
