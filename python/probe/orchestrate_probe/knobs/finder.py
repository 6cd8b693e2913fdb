"""Reports the job's knobs at its first update, or at its end if it does not get that far."""

from __future__ import annotations

import ast
import atexit
import os
from collections.abc import Mapping
from typing import Any

from .. import events
from ..measure import options, web_dataset
from ..measure.loaders import Role
from ..measure.shield import shielded
from ..measure.tracker import Tracker
from ..shared import protocol
from . import candidates, command, origins, source
from .configs import Configs
from .origins import Frame, Origin
from .parsers import Parsers
from .trail import Trail

# The options that need workers, and the values that they may have been left at.
_WITHOUT_WORKERS = {"persistent_workers": (False,), "prefetch_factor": (None, 2)}


class Finder:
    def __init__(
        self, tracker: Tracker, parsers: Parsers, configs: Configs, orders: Mapping[str, Any]
    ) -> None:
        self._tracker, self._parsers, self._configs, self._job = tracker, parsers, configs, orders["knobs"]
        self._sets_accumulation = "accumulate" in orders.get("switches", {})
        # For each loader, the calls that built it and the class that makes its batches.
        self._loaders: dict[Role, tuple[list[Frame], str]] = {}
        self._stages: dict[Role, Any] = {}
        self._frameworks: dict[str, Origin] = {}
        # The loaders of the first update, and the batches that it took from the first of them.
        self._trained_on: list[Role] = []
        self._accumulation = 1
        self._update: list[Frame] | None = None
        self._delivered: int | None = None
        # What the batch of a job without a loader may be.
        self._input_sizes: list[int] = []
        self._reported_batch: int | None = None
        self._process = os.getpid()
        tracker.loaders.listeners.append(shielded(self._loader_built))
        origins.watch_frameworks(self._framework_built)
        tracker.before_update.append(shielded(self._before_update))
        atexit.register(shielded(self._at_exit))

    def _loader_built(self, loader: Any) -> None:
        role = self._tracker.loaders.role(loader)
        if self._update is None and os.getpid() == self._process and role not in self._loaders:
            sampler = options.batch_sampler(loader)
            is_own = loader.batch_size is not None and not options.sampler_batches(loader)
            batched_by = "DataLoader" if is_own else type(sampler).__name__
            if options.passes_batches_through(loader):
                batched_by = type(loader.dataset).__name__
            if not is_own and (batching := web_dataset.batching_stage(loader.dataset)):
                batched_by, self._stages[role] = "batched", batching.stage
            self._loaders[role] = origins.stack(type(loader).__name__), batched_by
            self._parsers.note_callers()

    def _framework_built(self, found: dict[str, Origin]) -> None:
        # The Trainer builds an Accelerator of its own.
        if "batch" in found or "batch" not in self._frameworks:
            self._frameworks.update(found)

    def _before_update(self, backwards: int) -> None:
        feed = self._tracker.feed
        if self._update is None:
            sources = [it for it, _ in feed.used] or list(filter(None, [feed.latest]))
            self._update = origins.stack()
            self._trained_on = list(dict.fromkeys(it.role for it in sources))
            self._accumulation = sum(it is sources[0] for it in sources) or backwards
            self._delivered = feed.used[0][1].samples if feed.used else None
            self._input_sizes = self._tracker.facts.model_batch.sizes()
            self._parsers.note_callers()
            self._configs.stop_watching()
        elif self._tracker.timer.steps_ended == 1 and self._accumulation < len(feed.used) == backwards:
            # A loop that updates where `step % accumulation == 0` does so after its very first batch.
            self._accumulation = backwards
        elif self._tracker.facts.model_batch.regrouped == self._reported_batch:
            return
        self._report()

    def _at_exit(self) -> None:
        if self._update is None and os.getpid() == self._process:
            self._trained_on = sorted(self._loaders, key=lambda role: -role.score)[:1]
            self._report()

    def _report(self) -> None:
        self._reported_batch = self._tracker.facts.model_batch.regrouped
        role = next((role for role in self._trained_on if role in self._loaders), None)
        if protocol.whole_number("RANK") or (role is None and not self._input_sizes):
            return
        calls, batched_by = self._loaders[role] if role else ([], "")
        site = _site(calls)
        loader = site and {"path": os.path.realpath(site.path), "line": site.line, "batched_by": batched_by}
        events.emit(
            "knobs",
            candidates=self._candidates(role),
            loader=loader,
            several_loaders=len(self._trained_on) > 1,
            needs_workers=self._any_needs_workers(),
        )

    def _any_needs_workers(self) -> bool:
        """The knob may feed any loader, also one that is built only once training is under way."""
        sites = {role: _site(calls) for role, (calls, _) in self._loaders.items()}
        files = filter(None, (source.of(site.path) for site in sites.values() if site))
        return any(_needs_workers(role, site) for role, site in sites.items()) or any(
            _always_needs_workers(call) for file in files for call in file.calls
        )

    def _candidates(self, role: Role | None) -> list[dict[str, Any]]:
        known = dict(self._frameworks)
        if role is not None:
            own_batch = role.own["batch_size"] or self._delivered or 0
            calls, workers = self._loaders[role][0], role.own["num_workers"]
            known = {**origins.of_loader(calls, own_batch, workers, role.library_call), **known}
            if role in self._stages:
                known["batch"] = origins.of_batching_stage(self._stages[role], own_batch)
        values = {sets: origin.value for sets, origin in known.items()}
        models_batches = list(filter(None, [self._reported_batch])) if role else self._input_sizes
        if models_batches:
            known.pop("batch", None)
        # A script may accumulate by itself, beside a framework that does not.
        if self._update is not None and values.get("accumulation", 1) == 1 and not self._sets_accumulation:
            values["accumulation"] = self._accumulation
        words = self._job["command"]
        given = command.settings(words, self._job["cwd"], self._parsers.options.values())
        taken = {origin.parameter: origin.value for origin in self._frameworks.values()}
        settings = [*given, *self._parsers.settings(taken), *self._configs.settings()]
        ranks, accumulation = protocol.whole_number("WORLD_SIZE") or 1, values.get("accumulation", 1)
        found = []
        for sets, like in candidates.LIKE.items():
            if sets == "workers" and role is None:
                continue
            trail = Trail(like)
            if sets in known:
                trail.from_origin(known[sets])
            else:
                trail.from_names(self._update or [], sets)
            if sets == "accumulation":
                trail.from_conditions(self._update or [])
            ran = candidates.Ran(sets, values.get(sets), ranks, accumulation, command.passes_words_on(words))
            readings = [ran._replace(value=size) for size in models_batches if sets == "batch"] or [ran]
            found += next(filter(None, (candidates.best(it, trail, settings) for it in readings)), [])
        return found


def _site(calls: list[Frame]) -> Frame | None:
    """The innermost that is in the user's code."""
    return next((frame for frame in calls if source.of(frame.path)), None)


def _always_needs_workers(call: ast.Call) -> bool:
    given = (source.passed(call, option, None) for option in _WITHOUT_WORKERS)
    is_loader = source.last_name(call.func).endswith("Loader")
    return is_loader and any(isinstance(it, ast.Constant) and it.value for it in given)


def _needs_workers(role: Role, builder: Frame | None) -> bool:
    """Whether the loader has an option that is an error without workers, and gets it on no condition."""
    code = source.of(builder.path) if builder else None
    calls = code.calls_at(builder.line) if code and builder else []
    for option, harmless in _WITHOUT_WORKERS.items():
        given = next(filter(None, (source.passed(call, option, None) for call in calls)), None)
        if role.own[option] not in harmless and not (given and _hangs_on_workers(given)):
            return True
    return any(map(_always_needs_workers, calls))


def _hangs_on_workers(value: ast.expr) -> bool:
    names = map(source.last_name, ast.walk(value))
    is_condition = isinstance(value, (ast.IfExp, ast.Compare, ast.BoolOp))
    return is_condition or any(map(candidates.LIKE["workers"].search, names))
