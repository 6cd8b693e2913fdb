"""Turns speed-ups on and off between the steps of one running job, and marks each step with its order."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .. import events, torch_internals
from ..measure.passes import Batch, Ordered, Pass
from ..measure.tracker import Tracker
from ..scout import long_epochs
from ..scout.orders import OrderFile
from .job import WATCHED_STEPS, Job
from .numerics import Comparer
from .supply import Supply
from .switch import Switch, all_switches


class Order(NamedTuple):
    order: int
    on: list[str]
    # "compare", or what to time the steps on, as `Switch.turns` says it.
    task: str


def install(tracker: Tracker, settings: Mapping[str, Any]) -> None:
    tracker.driver = tryout = Tryout(tracker, settings)
    tracker.feed.listeners.append(tryout)
    long_epochs.install(tracker.loaders.is_set)


class Tryout:
    def __init__(self, tracker: Tracker, settings: Mapping[str, Any]) -> None:
        self._tracker, self._settings = tracker, settings
        self._job = Job({})
        self._job.is_tryout = True
        tracker.loaders.listeners.append(lambda loader: self._job.note_built(tracker.loaders.role(loader)))
        self._orders = OrderFile(settings["orders"], Order)
        # One for each training loader, by where it is built.
        self._supplies: dict[object, Supply] = {}
        self._tokens = self._padding = 0
        self._switches: list[Switch] = []
        self._on: list[Switch] = []
        # From the end of the watched steps. It yields before each step, with the order to mark it with.
        self._course: Iterator[int | None] | None = None
        self._mark: int | None = None
        self._loss: Any = None

    def fetch_starts(self) -> None:
        pass

    def fetched(self, batch: Any, samples: int) -> None:
        source = self._tracker.feed.latest
        if self._course is None and source is not None and source.role.site not in self._supplies:
            self._supplies[source.role.site] = Supply(source, batch, samples)

    def supplies(self, source: Pass, iterator: Any) -> bool:
        is_supplied = self._course is not None and source.trains and source.role.site in self._supplies
        if is_supplied:
            torch_internals.stop_workers(iterator)
        return is_supplied

    def next_batch(self, source: Pass) -> Any:
        feed, supply = self._tracker.feed, self._supplies[source.role.site]
        source.comparison = None
        fetch = feed.fetch_starts(source, None)
        batch = supply.next()
        feed.fetched(source, batch, fetch, Ordered(0, supply.samples, None))
        return batch

    def step_keys(self, used: list[tuple[Pass, Batch]]) -> dict[str, Any]:
        if self._course is None:
            counts = [batch.tokens for _, batch in used if batch.tokens]
            self._tokens += sum(count.padded for count in counts)
            self._padding += sum(count.padding for count in counts)
        self._loss = self._tracker.updates.loss
        return {} if self._mark is None else {"order": self._mark}

    def step_ended(self) -> None:
        if self._course is None and self._tracker.timer.steps_ended >= WATCHED_STEPS:
            self._course = self._follow_orders()
        if self._course is not None:
            self._mark = next(self._course, None)

    def batch_keys(self, used: list[tuple[Pass, Batch]]) -> dict[str, Any]:
        return {}

    def batch_ended(self) -> None:
        pass

    def graph_captured(self) -> None:
        pass

    def failed(self, error: BaseException) -> None:
        pass

    def _follow_orders(self) -> Iterator[int | None]:
        self._job.stop_watching()
        self._offer()
        comparer = Comparer(self._job, lambda: self._loss)
        while True:
            order = self._orders.next()
            chosen = [switch for switch in self._switches if switch.name in order.on]
            is_real = order.task in ("loader", "epochs")
            for supply in self._supplies.values():
                supply.prepare(chosen, is_real)
            if order.task == "compare":
                found = yield from comparer.compare(self._turn, chosen)
                events.emit("compared", order=order.order, **found)
            self._turn(chosen)
            if is_real:
                # This step pays for the preparing, so that the next one pays just for its new pass.
                yield None
                for supply in self._supplies.values():
                    supply.start_pass()
            while self._orders.next() == order:
                # A comparison needs no further steps, and a script may have few to spare.
                if order.task == "compare":
                    time.sleep(0.01)
                else:
                    yield order.order

    def _turn(self, chosen: list[Switch]) -> None:
        if chosen == self._on:
            return
        for switch in reversed(self._on):
            switch.turn(False)
        for switch in chosen:
            switch.turn(True)
        self._on = chosen

    def _offer(self) -> None:
        job, supplies = self._job, list(self._supplies.values())
        job.waits_for_data = self._settings["waits_for_data"]
        job.padding_share = self._padding / max(1, self._tokens)
        if len(supplies) == 1:
            job.source = supplies[0].source
            job.restart_share = supplies[0].start_seconds / (self._settings["epoch_seconds"] or float("inf"))
        fitting = [switch for switch in all_switches(job) if switch.applies()]
        self._switches = [switch for switch in fitting if not switch.is_on()]
        offers = [
            {
                "name": switch.name,
                "round": switch.round,
                "turns": switch.turns,
                "maths": switch.maths,
                "needs_workers": switch.needs_workers,
                "pays_per_shape": switch.pays_per_shape,
                "edits": [edit._asdict() for edit in switch.edits()],
            }
            for switch in self._switches
        ]
        events.emit(
            "offers", offers=offers, already_on=[it.name for it in fitting if it not in self._switches]
        )
