"""Delivers a tryout's batches: one of the script's own again and again, or those of a copy of its loader."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

from .. import torch_internals
from ..measure.loaders import UnwatchedLoader
from ..measure.passes import Pass
from ..scout.replay import Replay, cloned, copy_containers
from .switch import Switch


class Supply:
    def __init__(self, source: Pass, batch: Any, samples: int) -> None:
        """Takes the first batch that the loader delivers, before the script can change it."""
        self.source, self.samples = source, samples
        self.start_seconds = time.monotonic() - source.began.host
        self._batch = copy_containers(batch, cloned)
        # A scout's stretched length goes with the mark that the script's loader has.
        self._own = {name: it for name, it in vars(source.held_loader).items() if name != "_orchestrate_own"}
        self._loaders: dict[tuple[str, ...], Any] = {}
        self._replays: dict[bool, Replay] = {}
        self._loader: Any = None
        self._pass: Iterator[Any] | None = None

    def prepare(self, switches: Sequence[Switch], is_real: bool) -> None:
        """Ends the real batches of the last turn, and readies a loader with these switches."""
        self._pass, names = None, tuple(switch.name for switch in switches)
        if names not in self._loaders:
            loader = self._loaders[names] = UnwatchedLoader.__new__(UnwatchedLoader)
            loader.__dict__.update(self._own)
            torch_internals.drop_persistent_workers(loader)
            for switch in switches:
                switch.set_up_loader(loader)
        self._loader = self._loaders[names]
        if is_real and self._loader.persistent_workers:
            # Such workers start once, and that is no cost of an epoch.
            next(iter(self._loader))

    def start_pass(self) -> None:
        self._pass = self._epochs(self._loader)

    def next(self) -> Any:
        if self._pass is not None:
            return next(self._pass)
        pins = self._loader.pin_memory and not self._own["pin_memory"]
        if pins not in self._replays:
            batch = torch_internals.pinned(self._batch) if pins else self._batch
            self._replays[pins] = Replay(lambda: copy_containers(batch, cloned))
        return self._replays[pins].next()

    @staticmethod
    def _epochs(loader: Any) -> Iterator[Any]:
        while True:
            yield from loader
