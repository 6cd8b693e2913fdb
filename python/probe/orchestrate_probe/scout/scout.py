"""Takes over the training loader after the first step, and marks each step with the order that it followed.

Until then the job runs as in any trial, so a loader that is only peeked at or read through is left alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from .. import events, torch_internals
from ..measure.passes import Batch, Pass
from ..measure.shield import shielded, warn
from ..measure.tracker import Tracker
from ..shared.gpu import MIB, cap_mb
from . import long_epochs, obstacles, short_windows, watch
from .obstacles import Obstacle
from .orders import Order, OrderFile, SharedOrders
from .supply import Supply

# A script may warm up on made-up batches before it turns to its loader.
_MOST_STEPS_BEFORE_LOADER = 10


def install(tracker: Tracker, settings: Mapping[str, Any]) -> None:
    tracker.driver = scout = Scout(tracker, settings)
    long_epochs.install(scout.will_be_scouted)
    short_windows.install(scout.is_scouting)


class Scout:
    def __init__(self, tracker: Tracker, settings: Mapping[str, Any]) -> None:
        self._tracker, self._settings = tracker, settings
        self._obstacle: Obstacle | None = None
        # The pass that the first step trained on, once that step has shown no obstacle.
        self._first: Pass | None = None
        self._supply: Supply | None = None
        self._orders: OrderFile[Order] | SharedOrders = OrderFile(settings["orders"], Order)
        self._order: Order | None = None
        # The checkpointing of each order, and the accumulation that the parent knows of.
        self._checkpointing: dict[int, bool | None] = {}
        self._told_accumulation = 0
        # What the memory peaks belong to: the batch size and the checkpointing.
        self._measured: tuple[int, bool | None] = (0, None)
        # The sizes that have taken a step.
        self._sizes_trained: set[int] = set()
        self._kept_batches, self._fixed_shapes = watch.KeptBatches(), watch.FixedShapes()

    def will_be_scouted(self, loader: Any) -> bool:
        return not self._obstacle and self._tracker.loaders.is_set(loader) and not obstacles.in_loader(loader)

    def is_scouting(self) -> bool:
        return self._first is not None and not self._obstacle

    def supplies(self, source: Pass, iterator: Any) -> bool:
        first = self._first
        if first is None and source.trains and not source.fetched and source.options["batch_size"]:
            # The first step may die, and the parent has yet to learn at which setting.
            self._tracker.facts.loader(source, source.options["batch_size"])
        if first is None or not source.trains or source.role.site != first.role.site:
            return False
        if self._supply is None:
            self._take_over(first, iterator)
        return self._supply is not None

    def next_batch(self, source: Pass) -> Any:
        """What the dataset raises here reaches the script, as it would from its own loader."""
        assert self._supply is not None
        feed, order = self._tracker.feed, self._orders.next()
        if order != self._order:
            self._order, self._checkpointing[order.order] = order, order.checkpointing
            self._tracker.reporter.start_readings()
            source.comparison = self._supply.comparison(order)
        if not source.unused and not self._tracker.micro_batches.under_way:
            self._next_step_has(self._supply.size(order), order.order)
        fetch = feed.fetch_starts(source, self._supply.ready(order))
        batch, ordered = self._supply.next(order)
        feed.fetched(source, batch, fetch, ordered)
        self._kept_batches.delivered(batch)
        return batch

    def step_keys(self, used: list[tuple[Pass, Batch]]) -> dict[str, Any]:
        if self._obstacle:
            return {}
        if not used:
            unused_loader = self._tracker.loaders.any_set()
            if not unused_loader or self._tracker.timer.steps_ended >= _MOST_STEPS_BEFORE_LOADER:
                self._give_up(Obstacle.NO_LOADER if self._first is None else Obstacle.KEEPS_BATCHES)
            return {}
        if self._first is None:
            source = used[0][0]
            if obstacle := obstacles.in_first_step(used, source.held_loader, self._tracker.facts.world_size):
                self._give_up(obstacle)
            elif not self._tracker.facts.model_batch.is_the_loaders(source):
                self._give_up(Obstacle.FIXED_SHAPES)
            else:
                self._first = source
                self._sizes_trained.add(source.options["batch_size"])
            return {}
        if any(source.role.site != self._first.role.site for source, _ in used):
            self._give_up(Obstacle.SEVERAL_LOADERS)
        if self._supply and self._tracker.switches.own_accumulation > self._told_accumulation:
            self._told_accumulation = self._tracker.switches.own_accumulation
            self._tell("scouting", own_accumulate=self._told_accumulation)
        return self.batch_keys(used)

    def batch_keys(self, used: list[tuple[Pass, Batch]]) -> dict[str, Any]:
        ordered = [batch.ordered for _, batch in used if batch.ordered is not None]
        if len(ordered) < len(used) or len({batch.order for batch in ordered}) > 1 or not ordered[0].order:
            return {}
        self._sizes_trained.add(ordered[0].samples)
        loads = [batch.load for batch in ordered if batch.load is not None]
        return {"order": ordered[0].order, **({"load": round(sum(loads), 6)} if loads else {})}

    def step_ended(self) -> None:
        self.batch_ended()

    def batch_ended(self) -> None:
        if self._kept_batches.seen_after_step():
            self._give_up(Obstacle.KEEPS_BATCHES)
        if self._fixed_shapes.seen_after_step():
            self._give_up(Obstacle.FIXED_SHAPES)
        source = self._tracker.epochs.source
        # A script that reads ahead already holds the next step's batch.
        if source is not None and source.unused and (ordered := source.unused[0].ordered) is not None:
            self._next_step_has(ordered.samples, ordered.order)

    def graph_captured(self) -> None:
        self._give_up(Obstacle.CUDA_GRAPHS)

    def failed(self, error: BaseException) -> None:
        if self._supply is None or self._order is None:
            return
        size = self._supply.size(self._order)
        first_change = len(self._sizes_trained) == 1 and size not in self._sizes_trained
        # A batch of one fails for reasons of its own, as in batch norm.
        if first_change and size > 1 and obstacles.is_shape_error(error):
            self._give_up(Obstacle.FIXED_SHAPES)

    def _take_over(self, first: Pass, iterator: Any) -> None:
        tracker, loaders = self._tracker, self._tracker.loaders
        try:
            if tracker.facts.world_size > 1:
                file = None if tracker.facts.rank else OrderFile(self._settings["orders"], Order)
                self._orders = SharedOrders(file, torch_internals.ranks_store())
            self._supply = Supply(first.held_loader, first, self._settings["workers"])
        except Exception as error:
            warn(f"the probe cannot scout this loader: {error!r}")
            self._give_up(Obstacle.UNSUPPORTED)
            return
        torch_internals.stop_workers(iterator)
        # Later passes are supplied too, and need no workers of their own.
        loaders.forced = {**loaders.forced, "num_workers": 0}
        self._told_accumulation = tracker.switches.own_accumulation
        tracker.micro_batches.are_reported |= bool(self._settings.get("accumulates"))
        self._tell(
            "scouting",
            own_accumulate=self._told_accumulation or None,
            checkpointing=tracker.switches.is_checkpointing,
            own_batch_size=first.role.own["batch_size"],
            own_num_workers=first.role.own["num_workers"],
            **self._supply.facts,
            world_size=tracker.facts.world_size,
            compiled=torch_internals.compiled_graphs() > 0,
            vram_room_mb=_vram_room_mb(tracker.reporter.clock.device),
        )

    def _next_step_has(self, size: int, order: int) -> None:
        # A check's batch belongs to no order, and its memory to the size in force.
        if not order:
            return
        (size_was, checkpointing_was), switches = self._measured, self._tracker.switches
        checkpointing = self._checkpointing.get(order, checkpointing_was)
        self._measured = size, checkpointing
        if checkpointing != checkpointing_was and switches.checkpointing:
            switches.checkpointing.turn(
                bool(switches.is_checkpointing if checkpointing is None else checkpointing)
            )
        if self._measured != (size_was, checkpointing_was):
            self._tracker.reporter.reset_peaks()
        if size != size_was:
            self._fixed_shapes.size_changes()
            shielded(torch_internals.compile_next_shapes_afresh)()

    def _give_up(self, obstacle: Obstacle) -> None:
        if self._obstacle is None:
            self._obstacle = obstacle
            self._first = None if self._supply is None else self._first
            self._tell("cannot_scout", reason=obstacle.value)

    def _tell(self, event: str, **keys: Any) -> None:
        if not self._tracker.facts.rank:
            events.emit(event, **keys)


def _vram_room_mb(device: int | None) -> float | None:
    """The most that the allocator could reserve."""
    if device is None:
        return None
    free, _ = torch.cuda.mem_get_info(device)
    room = round(float(free + torch.cuda.memory_reserved(device)) / MIB, 1)
    return min(room, cap_mb(device) or room)
