"""Hears what the script does, waits for the parent's order, and then leads the job along its course."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from .. import torch_internals
from ..measure.kept_iterators import EpochCut
from ..measure.passes import Batch, Ordered, Pass
from ..measure.shield import shielded
from ..measure.tracker import Tracker
from ..scout import short_windows
from .course import END_EPOCH, Course, Give, Moves
from .evaluation import Evaluation
from .job import Job
from .records import EVALUATION, LAST_BATCH, NEXT_EPOCH, NOT_CHECKED, NOT_NEEDED, PASSED, TRYING, WORST_BATCH
from .workers import LostState

_LOOK_EVERY = 0.02
# More steps than this without a call for a batch, and the script has left its loader.
_MOST_STEPS_UNFED = 40
# By these a script may hand on a model that is hardly trained, once its epochs have been cut short.
_REACHES_OUT = {"socket.connect", "http.client.send", "subprocess.Popen", "os.system"}
# The order number of a batch that belongs to no turn of a scout.
_NO_ORDER = 0


def install(tracker: Tracker, settings: Mapping[str, Any], is_scout: bool, is_protected: bool) -> None:
    tracker.checks = checker = Checker(
        Job(tracker, settings["seconds"], is_scout), settings["order"], is_protected
    )
    if not is_scout:
        short_windows.install(checker.is_checking)
    atexit.register(shielded(checker.script_ends))


class Checker:
    def __init__(self, job: Job, order_path: str, is_protected: bool) -> None:
        self._job, self._records, self._path, self._is_protected = job, job.records, order_path, is_protected
        self._evaluation = Evaluation(job)
        self._course = Course(job, self._evaluation)
        self._moves: Moves | None = None
        self._given: list[tuple[Batch, Give]] = []
        self._looked = 0.0
        self._unfed = self._errors = 0
        self._is_ordered = self._is_over = self._is_busy = False
        self._pid = os.getpid()
        # The pass that the last step trained on, and the sizes whose worst batch a scout has tried.
        self._last_pass: Pass | None = None
        self._sizes_tried: set[tuple[int, bool]] = set()
        self._lost_state: LostState | None = None

    def is_checking(self) -> bool:
        return self._job.has_begun

    def _is_training(self, source: Pass) -> bool:
        trained_on = self._job.tracker.epochs.source
        return source.trains and trained_on is not None and source.role.site == trained_on.role.site

    def _may_evaluate(self) -> bool:
        """A scout's evaluations are at a batch that says nothing, until it has a winner."""
        job = self._job
        return job.loader is not None and not self._is_over and (job.has_begun or not job.is_scout)

    def pass_starts(self, source: Pass, loader: Any) -> None:
        self._heed_caught_errors()
        if not source.trains and self._may_evaluate():
            self._evaluation.pass_starts(source, loader)
        elif self._is_training(source) and self._may_evaluate():
            self._evaluation.ends()
            if self._job.has_begun and not self._records.is_settled(NEXT_EPOCH) and not self._job.is_scout:
                self._records.tell(NEXT_EPOCH, TRYING, batch=self._job.batch)
                if loader.num_workers and not (loader.persistent_workers or source.role.keeps_iterator):
                    vars(loader)["collate_fn"] = self._lost_state = LostState(loader)

    def model_evaluates(self) -> None:
        if self._may_evaluate():
            self._evaluation.begins()

    def instead(self, source: Pass, iterator: Any) -> Callable[[], Any] | None:
        """The script asks for a batch. Gives what is to answer, unless that is its own loader."""
        self._heed_caught_errors()
        if not source.trains:
            is_cut_short = self._may_evaluate() and not self._evaluates_on(source)
            return (lambda: self._end(source, iterator)) if is_cut_short else None
        if self._is_over or not self._is_training(source):
            return None
        job = self._job
        job.loader, job.source, job.iterator, self._unfed = source.held_loader, source, iterator, 0
        self._evaluation.ends()
        self._is_busy = True
        try:
            move = self._next_move()
        except Exception:
            self._finish()
            raise
        finally:
            # The script alone decides when its workers go.
            self._is_busy, job.iterator = False, None
        if move is None:
            return None
        return (
            (lambda: self._end(source, iterator)) if move is END_EPOCH else lambda: self._give(source, move)
        )

    def _evaluates_on(self, source: Pass) -> bool:
        goes_on = self._evaluation.goes_on(source)
        if self._job.is_scout and self._evaluation.is_at_full_size:
            self._evaluation.ends()
            self._finish()
        return goes_on

    def _next_move(self) -> Give | None:
        job = self._job
        if self._moves is None and self._has_order():
            job.has_begun = True
            self._records.say("checking")
            sys.addaudithook(self._audit)
            if not job.is_scout:
                self._moves = self._course.whole(self._is_protected)
            else:
                self._moves = self._course.after_scout() if self._is_protected else iter(())
        elif self._moves is None and job.is_scout:
            self._moves = self._worst_of_new_replay()
        if self._moves is None:
            return None
        for move in self._moves:
            return move
        self._moves = None
        if job.has_begun:
            self._finish()
        return None

    def _worst_of_new_replay(self) -> Moves | None:
        """The first batch of a scout's replay has set the size, and the memory's peak starts from there."""
        last, tracker = self._job.source.last_ordered, self._job.tracker
        if last is None or not last.order or last.load is not None:
            return None
        checkpointing = tracker.switches.checkpointing
        setting = last.samples, bool(checkpointing and checkpointing.layers_on())
        if setting in self._sizes_tried or self._records.result(WORST_BATCH) not in (None, PASSED):
            return None
        self._sizes_tried.add(setting)
        return self._course.worst_batch(last.samples)

    def _has_order(self) -> bool:
        if not self._is_ordered and time.monotonic() - self._looked > _LOOK_EVERY:
            self._looked = time.monotonic()
            if os.path.exists(self._path):
                with open(self._path) as file:
                    order = json.load(file)
                self._is_ordered, self._job.winner, self._job.seconds = True, order["batch"], order["seconds"]
        return self._is_ordered

    def _give(self, source: Pass, move: Give) -> Any:
        feed = self._job.tracker.feed
        feed.fetched(
            source, move.batch, feed.fetch_starts(source, None), Ordered(_NO_ORDER, move.samples, None)
        )
        self._given.append((source.unused[-1], move._replace(batch=None)))
        return move.batch

    def _end(self, source: Pass, iterator: Any) -> Any:
        if not source.options["persistent_workers"]:
            torch_internals.stop_workers(iterator)
        feed = self._job.tracker.feed
        feed.pass_ends(source, feed.fetch_starts(source, None))
        raise EpochCut(iterator)

    def _heed_caught_errors(self) -> None:
        """An OOM that the script gets over ends the trial too, and belongs to the check under way."""
        before, self._errors = self._errors, self._job.tracker.caught.count
        self._is_over |= self._errors > before and self._records.is_trying()

    def trained_on(self, used: list[tuple[Pass, Batch]]) -> None:
        for given in [given for given in self._given if any(given[0] is batch for _, batch in used)]:
            self._given = [other for other in self._given if other is not given]
            given[1].trained()

    def step_ends(self, used: list[tuple[Pass, Batch]]) -> None:
        self._heed_caught_errors()
        if self._is_over:
            return
        job = self._job
        job.batches_per_step = max(job.batches_per_step, len(used))
        self.trained_on(used)
        self._unfed += 1
        if self._unfed > _MOST_STEPS_UNFED and self._has_order():
            self._records.say("checking")
            self._finish()
        source = job.tracker.epochs.source
        if source is not None and source is not self._last_pass and not job.is_scout:
            self._epoch_began(source)

    def _epoch_began(self, source: Pass) -> None:
        before, self._last_pass = self._last_pass, source
        if (
            self._records.is_settled(NEXT_EPOCH)
            or before is not None
            and before.role.site != source.role.site
        ):
            return
        waited = sum(ended - began for _, began, ended in self._job.tracker.timer.step.waits)
        self._records.tell(
            NEXT_EPOCH,
            # Until there is a second epoch, the start of the first is the best guess at its cost.
            NOT_CHECKED if before is None else PASSED,
            restart_seconds=round(waited, 3),
            persistent_workers=bool(source.options["persistent_workers"]) or source.role.keeps_iterator,
            lost_state=self._lost_state.names() if self._lost_state else [],
        )
        if before is not None:
            self._pass_ended(before)

    def _pass_ended(self, source: Pass) -> None:
        is_whole = source.exhausted or source.fetched == source.epoch_batches
        if is_whole and not self._job.has_begun:
            for check in (WORST_BATCH, LAST_BATCH):
                self._records.tell(check, PASSED, "whole_epoch")

    def _audit(self, event: str, _arguments: Any) -> None:
        if event not in _REACHES_OUT or not self._course.epochs_cut or self._is_busy:
            return
        tracker = self._job.tracker
        in_script = os.getpid() == self._pid and threading.get_ident() == tracker.timer.training_thread
        source = tracker.feed.latest
        # A pass that is under way may compile, or read over a network.
        if in_script and source is not None and source.exhausted:
            self._evaluation.ends()
            self._finish()
            threading.Event().wait()

    def failed(self) -> None:
        self._is_over = True

    def script_ends(self) -> None:
        self._heed_caught_errors()
        if self._is_over or self._job.is_scout or self._last_pass is None or os.getpid() != self._pid:
            return
        records = self._records
        self._evaluation.ends()
        self._pass_ended(self._last_pass)
        ran_its_course = self._course.epochs_cut or not self._job.has_begun
        if ran_its_course and not records.is_settled(NEXT_EPOCH):
            records.tell(NEXT_EPOCH, NOT_NEEDED, "one_epoch")
        signs = self._course.signs
        if ran_its_course and records.result(EVALUATION) is None and not (signs and signs.evaluates):
            records.tell(EVALUATION, NOT_NEEDED, "no_evaluation")

    def _finish(self) -> None:
        self._is_over = True
        self._records.say("checked")
