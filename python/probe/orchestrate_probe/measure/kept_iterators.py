"""Lets an epoch be cut short in a loader that keeps one endless iterator, as Ultralytics' and timm's do.

Such a loader takes an epoch's batches from that iterator in a generator, which never expects it to end.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader

from .. import torch_internals
from .passes import Pass
from .shield import replace, shielded
from .tracker import Tracker

_CUT = "_orchestrate_cut"


class EpochCut(StopIteration):
    def __init__(self, iterator: Any) -> None:
        super().__init__()
        self.iterator = iterator


def watch(subclass: Any, tracker: Tracker, pass_of: Callable[[Any], Pass | None]) -> None:
    if (iterate := vars(subclass).get("__iter__")) is None:
        return

    @shielded
    def renew(loader: Any) -> None:
        """Replaces an iterator that was cut short, or that evaluates: the checks lead only a new pass."""
        for name, iterator in torch_internals.kept_iterators(loader).items():
            if (source := pass_of(iterator)) is None:
                continue
            evaluates = not source.trains and tracker.timer.steps_ended
            if vars(iterator).get(_CUT) or evaluates:
                source.role.keeps_iterator = True
                torch_internals.stop_workers(iterator)
                torch_internals.drop_persistent_workers(loader)
                vars(loader)[name] = DataLoader.__iter__(loader)

    def until_cut(loader: Any, batches: Iterator[Any]) -> Iterator[Any]:
        given = 0
        try:
            for batch in batches:
                given += 1
                yield batch
        except RuntimeError as error:
            if not isinstance(error.__cause__, EpochCut):
                raise
            vars(error.__cause__.iterator)[_CUT] = True
            if not given:
                # The epoch had just ended by itself, and a script may not survive an empty one.
                yield from loader

    @replace(subclass, "__iter__")
    def _iterate(self: Any) -> Any:
        if not tracker.checks:
            return iterate(self)
        renew(self)
        batches = iterate(self)
        return until_cut(self, batches) if inspect.isgenerator(batches) else batches
