"""Follows the script's evaluation. In the checks, it climbs to its worst batch and is cut short."""

from __future__ import annotations

import time
from collections import deque
from typing import Any

import torch

from ..measure import options
from ..measure.passes import Pass
from ..shared import gpu
from . import reading, worst
from .job import Job
from .records import EVALUATION, NOT_CHECKED, PASSED, TRYING, rungs

_RUNGS = (1 / 64, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4)
# Of the script's own batches, after the rungs, unless they are slow. Ranks must all stop at the same one.
_FEWEST_BATCHES = 8
# Scripts often evaluate at a few times the training batch, as that needs no gradients.
_MOST_TIMES = 4


class Evaluation:
    def __init__(self, job: Job) -> None:
        self._job, self._records = job, job.records
        self.is_running = self.had_loader = False
        self._source: Pass | None = None
        # The sizes that go ahead of the script's own batches, and how many of them have come through.
        self._rungs: list[int] = []
        self.climbed = 0
        self._began = 0.0
        self._held_mb: list[float] = []

    @property
    def is_done(self) -> bool:
        """A mere `model.eval()` is not the evaluation of a script that has a loader for one."""
        return self._records.is_settled(EVALUATION) and (self.had_loader or not self._job.other_loaders())

    @property
    def is_at_full_size(self) -> bool:
        return self._source is not None and self.climbed == len(self._rungs)

    def begins(self) -> None:
        if self.is_running or self.is_done:
            return
        self.is_running, self._source, self._rungs, self.climbed = True, None, [], 0
        self._began = time.monotonic()
        self._records.tell(EVALUATION, TRYING, batch=self._job.batch)
        if self._job.has_begun:
            self._job.tracker.reporter.reset_peaks()

    def follows_unasked(self, loader: Any) -> bool:
        """Whether the user's edit will change this loader's batch too, though the trial has not."""
        job = self._job
        own = job.tracker.loaders.role(loader).own["batch_size"]
        return job.sets_batch and own is not None and own == job.source.role.own["batch_size"]

    def pass_starts(self, source: Pass, loader: Any) -> None:
        job = self._job
        follows = self.follows_unasked(loader)
        if follows:
            options.write(loader, {**options.read(loader), "batch_size": job.batch})
        self.begins()
        if not self.is_running or self._source is not None:
            return
        self._source, self.had_loader = source, True
        # The allocator would give back the blocks that training left idle, so they are not needed.
        torch.cuda.empty_cache()
        size = options.read(loader)["batch_size"]
        if size and not job.sets_batch:
            follows = size % job.batch == 0 and size <= _MOST_TIMES * job.batch
        batches = options.epoch_batches(loader)
        self._records.tell(
            EVALUATION, TRYING, samples=size, trying=size, of=batches, is_beyond_batch=not follows
        )
        if job.has_begun and size and reading.collates(loader) and not options.sampler_batches(loader):
            draws = self._climb(loader, size, follows)
            if job.counts_batches and batches:
                draws = draws[-batches:]
            source.first_draws, self._rungs = deque(draws), list(map(len, draws))
            self._began = time.monotonic()

    def _climb(self, loader: Any, size: int, follows: bool) -> list[list[Any]]:
        job = self._job
        first = next(iter(reading.draws(loader)))
        may_resize = follows and not job.has_costly_shapes and not options.drops_last(loader)
        sizes = rungs(len(first), _RUNGS if may_resize and options.batches_plainly(loader) else ())
        if not options.streams(loader) and worst.may_vary(loader, job.source.holds_text):
            found = worst.Worst(loader, loader.num_workers > 0, job.scan_seconds / 2, epochs=1)
            if found.varies:
                # Its memory is the training batch's affair only if its size is that of a real batch.
                found.margin = 1.0
                return [found.draws(size)[0] for size in sizes]
        return [first[:size] for size in sizes]

    def goes_on(self, source: Pass) -> bool:
        """The script asks for a batch. Says whether it is to have one."""
        job = self._job
        done = source.fetched - (job.source.reads_ahead or 0)
        if source is self._source and self.is_running:
            while self.climbed < min(done, len(self._rungs)):
                self._records.came_through(EVALUATION, TRYING, self._rungs[self.climbed])
                self.climbed += 1
                if not self.is_at_full_size:
                    job.tracker.reporter.reset_peaks()
            if not self.is_at_full_size:
                self._records.tell(EVALUATION, TRYING, trying=self._rungs[self.climbed])
                return True
            done -= len(self._rungs)
            self._held_mb.append(gpu.memory_now().get("allocated_mb", 0.0))
        spent = time.monotonic() - self._began
        if job.ranks > 1 or spent < 2 * job.scan_seconds:
            has_shown_enough = done >= _FEWEST_BATCHES and (job.ranks > 1 or spent > job.scan_seconds)
        else:
            has_shown_enough = done > 0
        return not (job.has_begun and has_shown_enough)

    def ends(self) -> None:
        if not self.is_running:
            return
        self.is_running, source, records = False, self._source, self._records
        if source is None:
            records.came_through(EVALUATION, PASSED, 0)
        elif source.fetched < len(self._rungs):
            records.tell(EVALUATION, NOT_CHECKED, "not_reached")
        elif not self._rungs:
            records.tell(EVALUATION, PASSED, seen=source.fetched)
        else:
            seen = source.fetched - len(self._rungs)
            records.tell(EVALUATION, TRYING, seen=seen, growth_mb=self._growth_mb(source, seen))
            records.came_through(EVALUATION, PASSED, self._rungs[-1])

    def _growth_mb(self, source: Pass, seen: int) -> float | None:
        """What the batches that were left out would add, if the script keeps their outputs on the GPU."""
        half = len(self._held_mb) // 2
        if half < 2 or not source.epoch_batches:
            return None
        # The last batch's own tensors come and go, so only the low points count.
        early, late = self._held_mb[:half], self._held_mb[half : 2 * half]
        each = (min(late) - min(early)) / half if min(late) >= max(early) else 0.0
        return round(each * max(0, source.epoch_batches - seen), 1)
