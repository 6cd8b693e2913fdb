"""The checks in their order. The script takes every step itself, so each check is a generator that says what
the training loader is to give next: a batch of the check's, one of its own, or the end of the epoch."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Optional

import torch

from .. import torch_internals
from ..measure import options
from ..scout.replay import Replay
from . import reading, workers, worst
from .evaluation import Evaluation
from .job import Job
from .records import (
    EVALUATION,
    HOST_MEMORY,
    LAST_BATCH,
    NEXT_EPOCH,
    NOT_CHECKED,
    NOT_NEEDED,
    PASSED,
    TRYING,
    WORST_BATCH,
    rungs,
)
from .signs import Signs, epochs_ahead

_RUNGS = (1 / 4, 1 / 2, 3 / 4)
# A script may evaluate only every few epochs.
_MOST_EPOCHS = 10
# Long enough for the parent to look at the host's memory.
_HOLD_SECONDS = 0.3


class Give(NamedTuple):
    batch: Any
    samples: int
    # Called once the script has trained on it.
    trained: Callable[[], object]


END_EPOCH = Give(None, 0, object)
Moves = Iterator[Optional[Give]]


class Course:
    def __init__(self, job: Job, evaluation: Evaluation) -> None:
        self._job, self._records, self._evaluation = job, job.records, evaluation
        self._worst: worst.Worst | worst.WorstOfStream | None = None
        self.signs: Signs | None = None
        self.epochs_cut = 0

    def whole(self, may_cut: bool) -> Moves:
        self._read_signs()
        self._host_memory()
        yield from self.worst_batch(self._job.batch, _RUNGS)
        yield from self._last_batch()
        if self._job.source.role.infers:
            for check in (EVALUATION, NEXT_EPOCH):
                self._records.tell(check, NOT_NEEDED, "inference")
        elif may_cut:
            yield from self._in_step_with_ranks()
            yield from self._evaluate()
            yield from self._next_epoch()
        for check in (EVALUATION, NEXT_EPOCH):
            if check == EVALUATION and not self._has_evaluation() and not self._records.is_settled(check):
                self._records.tell(check, NOT_NEEDED, "no_evaluation")
            elif not self._records.is_settled(check):
                self._records.tell(check, NOT_CHECKED, "not_reached" if may_cut else "unprotected")

    def after_scout(self) -> Moves:
        """Finds the batch from which an evaluation that follows it would not fit, and so saves a start."""
        job, signs = self._job, self._read_signs()
        others = job.other_loaders()
        follows = any(map(self._evaluation.follows_unasked, others)) if others else signs.evaluates
        if follows and not (signs.has_own_batch or job.has_costly_shapes or job.source.role.infers):
            yield from self._in_step_with_ranks()
            yield from self._evaluate()

    def _read_signs(self) -> Signs:
        self.signs = Signs()
        self._job.counts_batches = self.signs.counts_batches
        return self.signs

    def _host_memory(self) -> None:
        job, source = self._job, self._job.source
        self._records.tell(HOST_MEMORY, TRYING, batch=job.batch)
        if count := source.options["num_workers"]:
            left = (source.epoch_batches or 1 << 30) - source.fetched
            workers.await_full_queue(
                job.iterator, min(left, count * source.options["prefetch_factor"]), job.scan_seconds
            )
            time.sleep(_HOLD_SECONDS)
        self._records.tell(
            HOST_MEMORY, PASSED, growth_mb=workers.yet_to_copy_mb(job.loader, source.fetched * job.batch)
        )

    def worst_batch(self, size: int, shares: tuple[float, ...] = ()) -> Moves:
        job, records = self._job, self._records
        records.forget(WORST_BATCH)
        if not worst.may_vary(job.loader, job.source.holds_text):
            return records.tell(WORST_BATCH, NOT_NEEDED, "same_size")
        try:
            records.tell(WORST_BATCH, TRYING)
            if self._worst is None:
                self._worst = worst.find(job.loader, job.loads_in_worker, job.scan_seconds, epochs_ahead())
            found = self._worst
            if not found.varies:
                return records.tell(WORST_BATCH, NOT_NEEDED, "same_size", seen=found.seen, of=found.of)
            may_resize = found.regroups and job.ranks == 1 and not self._has_fixed_shapes()
            lower = [found.draws(rung)[0] for rung in rungs(size, shares if may_resize else ())[:-1]]
            full = found.draws(size)
            figures: dict[str, Any] = {
                "batch": size,
                "samples": len(full[0]),
                "seen": found.seen,
                "of": found.of,
            }
            margin = round(found.margin, 2) if found.margin > 1 else None
            records.tell(WORST_BATCH, NOT_CHECKED, times_usual=found.times_usual, margin=margin, **figures)
            for at, draw in enumerate([*lower, *full]):
                yield from self._train_on(WORST_BATCH, partial(found.load, draw), len(draw), at <= len(lower))
        except Exception:
            self._worst = None
            return records.tell(WORST_BATCH, NOT_CHECKED, "unreadable")
        records.tell(WORST_BATCH, PASSED)

    def _has_fixed_shapes(self) -> bool:
        return self._job.has_costly_shapes or options.drops_last(self._job.loader)

    def _last_batch(self) -> Moves:
        job, records, loader = self._job, self._records, self._job.loader
        samples = options.rank_samples(loader)
        if records.is_settled(LAST_BATCH):
            return
        if options.drops_last(loader):
            return records.tell(
                LAST_BATCH, NOT_NEEDED, "drops_last", dropped=samples and samples % job.batch, of=samples
            )
        if options.streams(loader) or not samples or not options.batches_plainly(loader):
            return records.tell(LAST_BATCH, NOT_CHECKED, "unknown_length")
        size = samples % job.batch
        # accelerate fills up the last batch of each rank.
        if size in (0, samples) or getattr(loader.batch_sampler, "num_processes", 1) > 1:
            return records.tell(LAST_BATCH, NOT_NEEDED, "full_last_batch")
        if job.has_costly_shapes and size > 1:
            return records.tell(LAST_BATCH, NOT_CHECKED, "costly_shape", samples=size)
        records.tell(LAST_BATCH, NOT_CHECKED, batch=job.batch, samples=size)
        try:
            yield from self._train_on(LAST_BATCH, lambda: self._first_samples(size), size, False)
        except Exception:
            return records.tell(LAST_BATCH, NOT_CHECKED, "unreadable")
        records.tell(LAST_BATCH, PASSED, rungs=[])

    def _first_samples(self, size: int) -> Any:
        loader = self._job.loader
        keys = next(iter(reading.draws(loader)))
        keys = [keys[0][:size]] if options.sampler_batches(loader) else keys[:size]
        return reading.Reader(loader, self._job.loads_in_worker).batch(keys)

    def _train_on(self, check: str, load: Callable[[], Any], size: int, afresh: bool) -> Moves:
        """Has the script train on a batch. `afresh` starts the memory's peak again."""
        job, records = self._job, self._records
        replay, trained = Replay(load), []
        # All but the first batch of a step meet the gradients too, and one of two in a row is not the first.
        copies = min(2, job.batches_per_step)

        def came_through() -> None:
            trained.append(True)
            if len(trained) == copies:
                records.came_through(check, NOT_CHECKED, size)

        if afresh and not job.is_scout:
            job.tracker.reporter.reset_peaks()
        elif check == WORST_BATCH:
            # The allocator would give back what the batches before have left, so that is no part of the need.
            torch.cuda.empty_cache()
        while len(trained) < copies:
            source = job.source
            records.tell(check, TRYING, trying=size)
            for _ in range(copies - len(trained)):
                yield Give(replay.next(), size, came_through)
            # A batch that was read ahead is lost if the script leaves its pass.
            while len(trained) < copies and job.source is source:
                yield None

    def _steps(self, count: int, until: Callable[[], bool] = bool) -> Moves:
        timer = self._job.tracker.timer
        last = timer.steps_ended + count
        while timer.steps_ended < last and not until():
            yield None

    def _in_step_with_ranks(self) -> Moves:
        """Ranks may give different batches, but must end an epoch after the same one."""
        job, timer = self._job, self._job.tracker.timer
        if job.ranks == 1:
            return
        store, ready, step = (
            torch_internals.ranks_store(),
            "orchestrate/checks/ready",
            "orchestrate/checks/step",
        )
        if store.add(ready, 1) == job.ranks:
            store.add(step, timer.steps_ended + 4)
        while not 0 < store.add(step, 0) <= timer.steps_ended:
            yield None

    def _has_evaluation(self) -> bool:
        return bool(self.signs and self.signs.evaluates or self._job.other_loaders())

    def _evaluate(self) -> Moves:
        job, signs, evaluation = self._job, self.signs, self._evaluation
        deadline = time.monotonic() + job.seconds / 3

        def is_over() -> bool:
            return evaluation.is_done or job.ranks == 1 and time.monotonic() > deadline

        if signs is None or evaluation.is_done or not self._has_evaluation():
            return
        if signs.ask:
            undo = signs.ask()
            yield from self._steps(3, is_over)
            undo()
        elif signs.by_steps and job.ranks == 1 and not job.is_scout:
            yield from self._hurry(is_over)
        while (
            not evaluation.is_done and self.epochs_cut < _MOST_EPOCHS and not (self.epochs_cut and is_over())
        ):
            yield from self._end_epoch()

    def _hurry(self, until: Callable[[], bool]) -> Moves:
        """Gets through steps as fast as the job can, on the smallest batch."""
        loader = self._job.loader
        may_shrink = not (self._has_fixed_shapes() or options.streams(loader)) and reading.collates(loader)
        smallest = Replay(lambda: self._first_samples(2)) if may_shrink else None
        while not until():
            yield Give(smallest.next(), 2, object) if smallest else None

    def _next_epoch(self) -> Moves:
        if not self._records.is_settled(NEXT_EPOCH):
            yield from self._end_epoch()

    def _end_epoch(self) -> Moves:
        job, source = self._job, self._job.source
        self.epochs_cut += 1
        if not self._records.is_settled(NEXT_EPOCH) and not job.is_scout:
            self._records.tell(NEXT_EPOCH, TRYING, batch=job.batch)
        while job.source is source:
            yield END_EPOCH
        if not self._evaluation.is_done or not job.is_scout:
            yield from self._steps(1)
