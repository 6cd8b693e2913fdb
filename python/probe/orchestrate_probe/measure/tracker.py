"""Decides what a step is, from the order of fetches, backward passes and optimizer steps.

Each backward pass uses up the oldest batch that the training loader delivered. The first optimizer step
after that ends a step, and further ones on the same batch run on into the next.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

import torch

from .clock import Mark
from .facts import Facts
from .loaders import Loaders
from .passes import Batch, Pass, ready_batches
from .pauses import Pauses
from .profile import Profiler
from .reporter import Reporter, Step
from .shield import warn

# More updates than this with no new batch are not a critic's inner loop: the script has left its loader.
_MOST_UPDATES_PER_BATCH = 32


class Tracker:
    """The training loop of one process, as far as it has been seen."""

    def __init__(self, loaders: Loaders, origin: float, saving_seconds: Callable[[], float]) -> None:
        self._arguments = (loaders, origin, saving_seconds)
        self.loaders = loaders
        self.reporter = Reporter(origin)
        self.facts = Facts(self.reporter, loaders.forced)
        self._pauses = Pauses(self.reporter, saving_seconds)
        self._profiler = Profiler()
        self._thread = threading.get_ident()
        self._step = Step()
        self._steps = 0
        # The training passes that may still supply a batch, and the last pass of any kind to be read.
        self._training: list[Pass] = []
        self._latest: Pass | None = None
        self._used: list[tuple[Pass, Batch]] = []
        self._fetched_since_step = False
        self._backwards = 0
        self._loss: Any = None
        self._unscaled_loss: Any = None
        # The GPU's queue as of the last mark; None once more work has been put on it.
        self._queued: Mark | None = None
        self._updating = False
        self._backwards_before_update = 0
        # The backward passes before each optimizer's update, for those that have updated in this step.
        self._updates: dict[int, int] = {}
        self._repeats = 0
        self._optimizers: set[int] = set()
        self._trained: set[int] = set()
        self._source: Pass | None = None
        self._lap = 0
        self._epoch = -1
        self._batch_size = 0
        self._ran_wrong_batch = False
        self._model_in_eval: Any = None
        self._last_eval_step = -2

    def forked(self) -> None:
        """Starts afresh in a child, which has none of the parent's threads and may not free its events."""
        inherited = dict(vars(self))
        Tracker.__init__(self, *self._arguments)
        self._inherited = inherited

    # Loaders

    def pass_starts(self, loader: Any) -> Pass:
        model = self._model_in_eval
        evaluating = not torch.is_grad_enabled() or (model is not None and not model.training)
        trains = self.loaders.starting(loader, evaluating)
        role = self.loaders.role(loader)
        # What an abandoned pass had read ahead will never be trained on.
        for old in self._training:
            if trains and old.role is role and not (old.exhausted and old.used):
                self._dismiss(old)
        self._turn_to(None)
        if trains:
            self._pauses.end(self._step)
        self._queued = self.reporter.clock.mark(exact=True)
        if not trains:
            self._pauses.begin(self._queued)
        return Pass(loader, role, trains, self._queued)

    def pass_started(self, source: Pass) -> None:
        """Starting the workers is a wait for data too."""
        if source.trains:
            self._step.waits.append((source.began, source.began.host, time.monotonic()))

    def fetch_starts(self, source: Pass, iterator: Any) -> tuple[float, int | None]:
        if source is not self._latest:
            self._turn_to(source)
        if not source.used:
            source.with_gradients = torch.is_grad_enabled()
        if not source.trains:
            self._pauses.evaluating()
            return 0.0, None
        if self._pauses.began is not None:
            self._pauses.end(self._step)
        if not source.fetched:
            self.facts.model_loaded()
        if self._queued is None:
            self._queued = self.reporter.clock.mark()
        return time.monotonic(), ready_batches(iterator)

    def fetched(self, source: Pass, batch: Any, start: tuple[float, int | None] | None) -> None:
        began, ready = start or (0.0, None)
        self._waited(began)
        source.deliver(batch, ready)
        if source.trains:
            self._fetched_since_step = True
            if source not in self._training:
                self._training.append(source)

    def pass_ends(self, source: Pass, start: tuple[float, int | None] | None) -> None:
        self._waited(start[0] if start else 0.0)
        source.exhausted = True
        if not source.trains:
            self._pauses.evaluated()
        elif not source.fetched and (loader := source.loader()) is not None:
            self.loaders.gave_nothing(loader)

    def _waited(self, began: float) -> None:
        # A prefetching thread's wait holds nobody up.
        if began and self._queued is not None and threading.get_ident() == self._thread:
            self._step.waits.append((self._queued, began, time.monotonic()))

    def _turn_to(self, source: Pass | None) -> None:
        latest, self._latest = self._latest, source
        if latest is not None and latest.trains and latest.exhausted and latest.unused and not latest.used:
            # It was read through for statistics, or for an evaluation that gave no other sign.
            latest.role.idled = True
            self._dismiss(latest)
            self._step.waits = [wait for wait in self._step.waits if wait[1] < latest.began.host]
            self._pauses.begin(latest.began)

    def _dismiss(self, source: Pass) -> None:
        source.unused.clear()
        self._training = [other for other in self._training if other is not source]

    # The model

    def model_set_to_eval(self, model: Any) -> bool:
        """Begins a pause if this is the model in training, between steps. Says if only `train` can end it."""
        if self._fetched_since_step or self._backwards or not self._trained or self._pauses.began:
            return False
        every_step, self._last_eval_step = self._last_eval_step == self._steps - 1, self._steps
        if every_step and self._source is None:
            # Done for each step, it is part of the method, as in making adversarial samples.
            return False
        if not self._trained.issubset(map(id, model.parameters())):
            return False
        self._model_in_eval = model
        self._pauses.evaluating()
        return self._source is None

    def model_set_to_train(self) -> None:
        self._pauses.end(self._step)

    def loss_scaled(self, loss: Any) -> None:
        self._unscaled_loss = _plain_scalar(loss)

    def backward(self, loss: Any) -> None:
        unscaled, self._unscaled_loss = self._unscaled_loss, None
        self._loss = _plain_scalar(loss) if unscaled is None else unscaled
        self._backwards += 1
        self._queued = None
        for source in self._training:
            if source.unused:
                self._use(source)

    def _use(self, source: Pass) -> None:
        source.used += 1
        self._used.append((source, source.unused.popleft()))

    # Optimizers

    def update_starts(self) -> None:
        self._updating = True
        self._backwards_before_update = self._backwards

    def update_ends(self, optimizer: Any) -> None:
        """An optimizer has stepped, or a GradScaler has skipped it. Of nested calls, the inner counts."""
        if not self._updating:
            return
        self._updating = False
        if id(optimizer) not in self._optimizers:
            self._meet(optimizer)
        # A closure may run many backward passes, all on one batch.
        backwards, self._backwards = self._backwards_before_update or 1, 0
        self._use_the_rest()
        if not self._used:
            self._adopt_latest(backwards)
        again = id(optimizer) in self._updates
        if self._used:
            self._repeats = 0
            self._end_loaded_step()
        elif (self._updates and not again) or not self._end_unloaded_step(backwards):
            self._updates[id(optimizer)] = backwards
            self._queued = None
            return
        self._updates = {id(optimizer): backwards}

    def _meet(self, optimizer: Any) -> None:
        self._optimizers.add(id(optimizer))
        self._thread = threading.get_ident() if not self._steps else self._thread
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        if not parameters:
            return
        self._trained = self._trained or {id(parameters[0]), id(parameters[-1])}
        # An optimizer may keep its parameters on the host while the model runs on a GPU.
        tensors = parameters if self._loss is None else [self._loss, *parameters]
        device = next((t.device for t in tensors if t.is_cuda), parameters[0].device)
        if device.type == "cuda" and self.reporter.clock.device is None:
            self.reporter.clock.follow(device)
        self.facts.optimizer(parameters, self.reporter.clock.device or device)

    def _use_the_rest(self) -> None:
        """Takes the batches that no backward pass accounts for, bar those that the script reads ahead."""
        for source in self._training:
            if source.unused and not self._used and self._fetched_since_step:
                self._use(source)
            if source.reads_ahead is None:
                source.reads_ahead = len(source.unused)
            while len(source.unused) > source.reads_ahead:
                if source.role.dispatched:
                    source.unused.popleft()
                else:
                    self._use(source)
            if source.exhausted and not source.unused:
                self._dismiss(source)

    def _adopt_latest(self, backwards: int) -> None:
        """Puts a wrong guess right, if this update came from a loader that was taken for evaluation."""
        source = self._latest
        if source is None or source.trains or not source.unused or source.exhausted:
            return
        just_begun = source.fetched <= backwards + 2
        if not just_begun or not (source.with_gradients or source.role.score > 0):
            return
        self._pauses.cancel(self._step, source.began)
        source.trains = True
        self._training.append(source)
        for _ in range(min(backwards, len(source.unused))):
            self._use(source)
        source.reads_ahead = len(source.unused)
        self.loaders.prove(source.role)
        loader = source.loader()
        if loader is not None and self.loaders.configure(loader, True):
            source.superseded = loader

    def _end_loaded_step(self) -> None:
        used, self._used = self._used, []
        source, last = used[0]
        samples = elements = batches = largest = 0
        for origin, batch in used:
            if origin.superseded is not None:
                self._ran_wrong_batch = True
                self._step, self._fetched_since_step = Step(), False
                return
            samples += batch.samples
            elements += batch.elements
            if origin.role is source.role:
                source, last, batches, largest = origin, batch, batches + 1, max(largest, batch.samples)
            if not origin.role.proven:
                self.loaders.prove(origin.role)
        if self._ran_wrong_batch:
            # This step's memory is mixed up with that of the wrong batch, so it is left out too.
            self._ran_wrong_batch = self._fetched_since_step = False
            self._step = Step()
            with self.reporter.lock:
                self.reporter.peaks.forget(self.reporter.clock.device)
            return
        if source is not self._source or last.lap != self._lap or largest > self._batch_size:
            self._note_source(source, last, largest)
        keys = self._step.keys
        keys["samples"], keys["batches"], keys["epoch"] = samples, batches, self._epoch
        if elements:
            keys["elements"] = elements
        if last.ready is not None:
            keys["ready"] = last.ready
        self._end_step()

    def _note_source(self, source: Pass, batch: Batch, largest: int) -> None:
        old = self._source
        if old is None or old.options != source.options:
            self._batch_size = 0
        # Steps may also alternate between two passes, and that is no new epoch.
        replaced = old is not None and old is not source and old.last_fetch < source.began.host
        if old is None or replaced or (old is source and batch.lap != self._lap):
            self._epoch += 1
        if old is not None and replaced:
            self._dismiss(old)
        self._source, self._lap = source, batch.lap
        self._batch_size = max(self._batch_size, largest)
        self.facts.loader(source, self._batch_size)

    def _end_unloaded_step(self, backwards: int) -> bool:
        """Ends a step that took no batch from a loader, unless it is one more update on the last batch."""
        if self._source is None:
            self.facts.no_loader()
            batch_size = self.facts.asked_batch
        else:
            self._repeats += 1
            if not self._source.exhausted and self._repeats <= _MOST_UPDATES_PER_BATCH:
                return False
            if self._repeats > _MOST_UPDATES_PER_BATCH:
                warn(
                    "the script trains on batches that it kept, as itertools.cycle does, "
                    "so after the first epoch the workers make no difference"
                )
            batch_size = self._batch_size
        # An optimizer that needs two backward passes for a batch, as a discriminator does, is outvoted.
        batches = min([backwards, *self._updates.values()]) if len(self._updates) > 1 else backwards
        self._step.keys.update(samples=batch_size * batches, batches=batches)
        self._end_step()
        return True

    def _end_step(self) -> None:
        step, self._step = self._step, Step()
        if self._pauses.began is not None:
            latest = self._latest
            # A second loader that feeds each step was no evaluation.
            if latest is not None and not latest.trains and latest.with_gradients and not latest.exhausted:
                self._pauses.cancel(step, latest.began)
            self._pauses.end(step, already_training=True)
        self._pauses.charge_saving(step)
        if self.facts.rank:
            step.keys["rank"] = self.facts.rank
        loss, self._loss = self._loss, None
        self.reporter.step(step, loss)
        self._queued = step.end
        self._steps += 1
        self._fetched_since_step = False
        self._model_in_eval = None
        self._profiler.step_ended(self._steps, self.facts.rank, self.reporter.clock.device)


def _plain_scalar(loss: Any) -> Any:
    """The loss without its graph. None unless it is one number that can be read with no side effect."""
    if type(loss) in (list, tuple) and loss:
        loss = loss[0]
    return loss.detach() if type(loss) is torch.Tensor and loss.numel() == 1 else None
