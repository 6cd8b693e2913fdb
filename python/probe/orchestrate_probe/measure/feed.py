"""Follows the batches from the loaders' passes to the steps that train on them.

Each backward pass uses up the oldest batch that each training pass has delivered.
"""

from __future__ import annotations

import time
from typing import Any, Protocol

import torch

from .facts import Facts
from .loaders import Loaders
from .passes import Batch, Ordered, Pass
from .timer import StepTimer

# When a fetch began, and the batches that were ready then.
Fetch = tuple[float, "int | None"]


class FetchListener(Protocol):
    """Hears of each batch that a training pass delivers."""

    def fetch_starts(self) -> None: ...
    def fetched(self, batch: Any, samples: int) -> None: ...


class Feed:
    def __init__(self, loaders: Loaders, timer: StepTimer, facts: Facts) -> None:
        # The last pass of any kind to be read.
        self.latest: Pass | None = None
        self.fetched_since_step = False
        # The batches of the step under way.
        self.used: list[tuple[Pass, Batch]] = []
        # The training passes that may still supply a batch.
        self._training: list[Pass] = []
        self.listeners: list[FetchListener] = []
        self._loaders, self._timer, self._facts = loaders, timer, facts

    def pass_starts(self, loader: Any, evaluating: bool) -> Pass:
        trains = self._loaders.starting(loader, evaluating)
        role = self._loaders.role(loader)
        # What an abandoned pass had read ahead will never be trained on.
        for old in self._training:
            if trains and old.role is role and not (old.exhausted and old.used):
                self.dismiss(old)
        self._turn_to(None)
        return Pass(loader, role, trains, self._timer.pass_starts(trains))

    def pass_started(self, source: Pass) -> None:
        """Starting the workers is a wait for data too."""
        if source.trains:
            self._timer.step.waits.append((source.began, source.began.host, time.monotonic()))

    def fetch_starts(self, source: Pass, ready: int | None) -> Fetch | None:
        if source is not self.latest:
            self._turn_to(source)
        if not source.used:
            source.with_gradients = torch.is_grad_enabled()
        if not source.trains:
            self._timer.pauses.evaluating()
            return None
        for listener in self.listeners:
            listener.fetch_starts()
        if not source.fetched:
            self._facts.model_loaded()
            if self._facts.tells_early and source.options["batch_size"]:
                self._facts.tells_early = False
                self._facts.loader(source, source.options["batch_size"])
        return self._timer.wait_starts(), ready

    def fetched(self, source: Pass, batch: Any, fetch: Fetch | None, ordered: Ordered | None = None) -> None:
        began, ready = fetch or (None, None)
        self._timer.wait_ends(began)
        source.deliver(batch, ready, ordered)
        if source.trains and source.comparison is not None and source.comparison.shows_repeats(batch):
            source.comparison = None
            self._facts.workers_repeat()
        if source.trains:
            self.fetched_since_step = True
            if source not in self._training:
                self._training.append(source)
            for listener in self.listeners:
                listener.fetched(batch, source.unused[-1].samples)

    def pass_ends(self, source: Pass, fetch: Fetch | None) -> None:
        self._timer.wait_ends(fetch[0] if fetch else None)
        source.exhausted = True
        if not source.trains:
            self._timer.pauses.evaluated()
        elif not source.fetched and (loader := source.loader()) is not None:
            self._loaders.gave_nothing(loader)

    def backward(self) -> None:
        for source in self._training:
            if source.unused:
                self._use(source)

    def take_used(self, backwards: int) -> list[tuple[Pass, Batch]]:
        """The batches behind an update, which took so many backward passes."""
        self._use_the_rest()
        if not self.used:
            self._adopt_latest(backwards)
        used, self.used = self.used, []
        return used

    def held(self) -> list[Batch]:
        """The training batches that have been fetched, and are in no finished step."""
        return [batch for _, batch in self.used] + [
            batch for source in self._training for batch in source.unused
        ]

    def count_held(self) -> int:
        return len(self.used) + sum(len(source.unused) for source in self._training)

    def dismiss(self, source: Pass) -> None:
        source.unused.clear()
        self._training = [other for other in self._training if other is not source]

    def _turn_to(self, source: Pass | None) -> None:
        latest, self.latest = self.latest, source
        if latest is not None and latest.trains and latest.exhausted and latest.unused and not latest.used:
            # It was read through for statistics, or for an evaluation that gave no other sign.
            latest.role.read_without_training = True
            self.dismiss(latest)
            self._timer.was_no_training(latest.began)

    def _use(self, source: Pass) -> None:
        source.used += 1
        self.used.append((source, source.unused.popleft()))

    def _use_the_rest(self) -> None:
        """Takes the batches that no backward pass accounts for, bar those that the script reads ahead."""
        for source in self._training:
            if source.unused and not self.used and self.fetched_since_step:
                self._use(source)
            if source.reads_ahead is None:
                source.reads_ahead = len(source.unused)
            while len(source.unused) > source.reads_ahead:
                if source.role.reads_for_all_ranks:
                    source.unused.popleft()
                else:
                    self._use(source)
            if source.exhausted and not source.unused:
                self.dismiss(source)

    def _adopt_latest(self, backwards: int) -> None:
        """Puts a wrong guess right, if this update came from a loader that was taken for evaluation."""
        source = self.latest
        if source is None or source.trains or not source.unused or source.exhausted:
            return
        just_begun = source.fetched <= backwards + 2
        if not just_begun or not (source.with_gradients or source.role.score > 0):
            return
        self._timer.pauses.cancel(self._timer.step, source.began)
        source.trains = True
        self._training.append(source)
        for _ in range(min(backwards, len(source.unused))):
            self._use(source)
        source.reads_ahead = len(source.unused)
        self._loaders.prove(source.role)
        loader = source.loader()
        if loader is not None and self._loaders.configure(loader, True):
            source.restart_on = loader


class Epochs:
    """Which pass the steps train on, and how often the data has been gone through."""

    def __init__(self, feed: Feed, facts: Facts) -> None:
        self.source: Pass | None = None
        self.number = -1
        # The largest batch that the source has delivered.
        self.batch_size = 0
        self._lap = 0
        self._feed, self._facts = feed, facts

    def trained_on(self, source: Pass, lap: int, largest: int) -> None:
        old = self.source
        if source is old and lap == self._lap and largest <= self.batch_size:
            return
        if old is None or old.options != source.options:
            self.batch_size = 0
        # Steps may also alternate between two passes, and that is no new epoch.
        replaced = old is not None and old is not source and old.last_fetch < source.began.host
        if old is None or replaced or (old is source and lap != self._lap):
            self.number += 1
        if old is not None and replaced:
            self._feed.dismiss(old)
        self.source, self._lap = source, lap
        self.batch_size = max(self.batch_size, largest)
        self._facts.loader(source, self.batch_size)
