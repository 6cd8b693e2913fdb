"""Decides what a step is, from the order of fetches, backward passes and optimizer updates.

The first update that has a new batch behind it ends a step. Further ones on that batch run on into the next.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import torch

from . import ranks
from .caught import CaughtErrors
from .facts import Facts
from .feed import Epochs, Feed
from .loaders import Loaders
from .micro_batches import MicroBatches
from .passes import Batch, Pass
from .profile import Profiler
from .reporter import Reporter
from .shield import warn
from .skips import Skips
from .switches import Switches
from .timer import StepTimer
from .updates import Updates

# More updates than this with no new batch are not a critic's inner loop: the script has left its loader.
_MOST_UPDATES_PER_BATCH = 32


class Driver(Protocol):
    """Chooses the batches in place of the script's loader, as a scout does."""

    def supplies(self, source: Pass, iterator: Any) -> bool: ...
    def next_batch(self, source: Pass) -> Any: ...
    def step_keys(self, used: list[tuple[Pass, Batch]]) -> dict[str, Any]: ...
    def step_ended(self) -> None: ...
    def batch_keys(self, used: list[tuple[Pass, Batch]]) -> dict[str, Any]: ...
    def batch_ended(self) -> None: ...
    def graph_captured(self) -> None: ...
    def failed(self, error: BaseException) -> None: ...


class Checks(Protocol):
    """Has the script meet its worst batch, its evaluation and its next epoch early."""

    def pass_starts(self, source: Pass, loader: Any) -> None: ...
    def instead(self, source: Pass, iterator: Any) -> Callable[[], Any] | None: ...
    def model_evaluates(self) -> None: ...
    def trained_on(self, used: list[tuple[Pass, Batch]]) -> None: ...
    def step_ends(self, used: list[tuple[Pass, Batch]]) -> None: ...
    def failed(self) -> None: ...


class TrainedModel:
    """What is known of the model in training, to tell when the script evaluates it."""

    def __init__(self) -> None:
        self.optimizers: set[int] = set()
        # The first and the last that the first optimizer holds.
        self.parameters: set[int] = set()
        self.set_to_eval: Any = None
        self.last_eval_step = -2


class Tracker:
    """The training loop of one process, as far as it has been seen."""

    driver: Driver | None = None
    # Each is given the update's backward passes, before the update is accounted for.
    before_update: ClassVar[list[Callable[[int], object]]] = []
    checks: Checks | None = None

    def __init__(self, loaders: Loaders, origin: float, saving_seconds: Callable[[], float]) -> None:
        self.loaders = loaders
        self.reporter = Reporter(origin)
        self.facts = Facts(self.reporter, loaders.forced)
        self.timer = StepTimer(self.reporter, saving_seconds)
        self.feed = Feed(loaders, self.timer, self.facts)
        self.epochs = Epochs(self.feed, self.facts)
        self.updates = Updates()
        self.caught = CaughtErrors(self.reporter, self.feed, self.timer)
        self.micro_batches = MicroBatches(self.feed)
        self.switches = Switches(self.facts.training)
        self._model = TrainedModel()
        self._profiler = Profiler()
        self._skips = Skips()
        self._ran_wrong_batch = False

    def pass_starts(self, loader: Any) -> Pass:
        model = self._model.set_to_eval
        evaluating = not torch.is_grad_enabled() or (model is not None and not model.training)
        source = self.feed.pass_starts(loader, evaluating)
        source.held_loader = loader if self.driver or self.checks and source.trains else None
        if self.checks:
            self.checks.pass_starts(source, loader)
        return source

    def model_set_to_eval(self, module: Any) -> bool:
        """Begins a pause if this is the model in training, between steps. Says if only `train` can end it."""
        model, steps = self._model, self.timer.steps_ended
        in_step = self.feed.fetched_since_step or self.updates.backwards
        if in_step or not model.parameters or self.timer.pauses.began:
            return False
        every_step, model.last_eval_step = model.last_eval_step == steps - 1, steps
        if every_step and self.epochs.source is None:
            # Done for each step, it is part of the method, as in making adversarial samples.
            return False
        if not model.parameters.issubset(map(id, module.parameters())):
            return False
        model.set_to_eval = module
        self.timer.pauses.evaluating()
        if self.checks:
            self.checks.model_evaluates()
        return self.epochs.source is None

    def forget_steps(self) -> None:
        """What was taken for an inference job was an evaluation before training."""
        self.epochs, self._model = Epochs(self.feed, self.facts), TrainedModel()
        self.updates.in_step = {}

    def backward(self, loss: Any) -> None:
        self.updates.backward(loss)
        self.timer.work_queued()
        self.feed.backward()
        self.micro_batches.backwards += 1

    def backward_ended(self) -> None:
        if not (used := self.micro_batches.ended()):
            return
        keys = {"event": "batch", "batches": len(used), **self._contents(used)}
        if self.facts.rank:
            keys["rank"] = self.facts.rank
        if self.driver:
            keys.update(self.driver.batch_keys(used))
        self.timer.end_batch(keys)
        if self.checks:
            self.checks.trained_on(used)
        if self.driver:
            self.driver.batch_ended()

    def update_ends(self, optimizer: Any) -> None:
        """An optimizer has stepped, or a GradScaler has skipped it."""
        updates = self.updates
        if (backwards := updates.ends()) is None:
            return
        if id(optimizer) not in self._model.optimizers:
            self._meet(optimizer)
        source, delivered = self.epochs.source, self.epochs.batch_size
        if (
            source
            and not self.driver
            and self.facts.model_batch.updated(optimizer, source, backwards, delivered)
        ):
            self.facts.loader(source, delivered)
        for listener in self.before_update:
            listener(backwards)
        # Without a batch to go by, a step lasts until one of its optimizers updates again, on new gradients:
        # DeepSpeed's ZeRO steps its optimizer once for each group of parameters.
        joins_step = updates.in_step and (id(optimizer) not in updates.in_step or updates.continues)
        if used := self.feed.take_used(backwards):
            updates.repeats = 0
            self._end_loaded_step(used, backwards)
        elif joins_step or not self._end_unloaded_step(backwards):
            updates.in_step[id(optimizer)] = backwards
            self.micro_batches.step_ends(0)
            self.timer.work_queued()
            return
        updates.in_step = {id(optimizer): backwards}

    def _meet(self, optimizer: Any) -> None:
        self._model.optimizers.add(id(optimizer))
        if not self.timer.steps_ended:
            self.timer.training_thread = threading.get_ident()
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        if not parameters:
            return
        self._model.parameters = self._model.parameters or {id(parameters[0]), id(parameters[-1])}
        # An optimizer may keep its parameters on the host while the model runs on a GPU.
        tensors = parameters if self.updates.loss is None else [self.updates.loss, *parameters]
        clock, gpu = self.reporter.clock, next((t.device.index for t in tensors if t.is_cuda), None)
        if clock.device is None and gpu is not None:
            clock.follow(gpu)
        self.facts.optimizer(parameters, parameters[0].device.type if clock.device is None else "cuda")

    def _end_loaded_step(self, used: list[tuple[Pass, Batch]], backwards: int) -> None:
        wrong_batch = any(source.restart_on is not None for source, _ in used)
        if wrong_batch or self._ran_wrong_batch:
            # The next step's memory is mixed up with that of the wrong batch, so it is left out too.
            self._ran_wrong_batch, self.feed.fetched_since_step = wrong_batch, False
            self.timer.discard_step()
            self.micro_batches.step_ends(0)
            if not wrong_batch:
                self.reporter.reset_peaks()
            return
        trained = self._skips.trained(used, backwards, self.facts.model_batch.shapes)
        source, last = trained[0]
        batches = largest = 0
        for origin, batch in trained:
            if origin.role is source.role:
                source, last, batches, largest = origin, batch, batches + 1, max(largest, batch.samples)
            if not origin.role.proven:
                self.loaders.prove(origin.role)
        self.epochs.trained_on(source, last.lap, largest)
        keys = {**self._contents(trained), "batches": batches, "epoch": self.epochs.number}
        self.facts.fed(keys["samples"] // batches)
        if last.ready is not None:
            keys["ready"] = last.ready
        self._end_step(keys, used)

    def _contents(self, used: list[tuple[Pass, Batch]]) -> dict[str, Any]:
        """The keys that say what these batches hold."""
        samples = elements = real = padding = 0
        for source, batch in used:
            repeats = self.facts.model_batch.devices_and_repeats(source)[1]
            samples += batch.samples // repeats
            elements += batch.elements
            if batch.tokens:
                real, padding = real + batch.tokens.real // repeats, padding + batch.tokens.padding // repeats
        keys = {"samples": samples}
        if elements:
            keys["elements"] = elements
        if real:
            keys.update(tokens=real, padding=padding)
        return keys

    def _end_unloaded_step(self, backwards: int) -> bool:
        """Ends a step that took no batch from a loader, unless it is one more update on the last batch."""
        if self.epochs.source is None:
            batch_size = self.facts.no_loader()
        else:
            self.updates.repeats += 1
            if self.updates.repeats > _MOST_UPDATES_PER_BATCH:
                warn(
                    "the script trains on batches that it kept, as itertools.cycle does, "
                    "so after the first epoch the workers make no difference"
                )
            elif not self.epochs.source.exhausted:
                return False
            batch_size = self.epochs.batch_size
        batches = self.updates.batches(backwards)
        self._end_step({"samples": batch_size * batches, "batches": batches}, [])
        return True

    def _end_step(self, keys: dict[str, Any], used: list[tuple[Pass, Batch]]) -> None:
        latest, timer = self.feed.latest, self.timer
        # A second loader that feeds each step was no evaluation.
        if latest is not None and not latest.trains and latest.with_gradients and not latest.exhausted:
            timer.pauses.cancel(timer.step, latest.began)
        if self.facts.world_size > 1 and not timer.steps_ended:
            ranks.tell_data(self.reporter, self.facts.rank, [source.signature for source, _ in used])
        accumulation = self.micro_batches.step_ends(keys["batches"])
        if not any(source.role.infers for source, _ in used):
            self.switches.step_accumulated(accumulation)
        if self.facts.rank:
            keys["rank"] = self.facts.rank
        if self.driver:
            keys.update(self.driver.step_keys(used))
        self.caught.report()
        if self.checks:
            self.checks.step_ends(used)
        timer.end_step(keys, self.updates.loss)
        self.updates.loss = self._model.set_to_eval = None
        self.feed.fetched_since_step = False
        if self.driver:
            self.driver.step_ended()
        self._profiler.step_ended(timer.steps_ended, self.facts.rank, self.reporter.clock.device)
