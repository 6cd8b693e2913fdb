"""Makes the tracker, and has everything watched that it must hear of. The script's calls all go through."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import caught, libraries, model_batch, model_calls, no_optimizer, ranks, repeats, switches, tokens
from .loaders import Loaders
from .patches import loaders, modules, steps
from .shield import shielded
from .tracker import Tracker


def install(
    forced: Mapping[str, Any], origin: float, saving_seconds: Callable[[], float], kind: str | None = None
) -> Tracker:
    """Starts measuring, with the `forced` options on the training loader and times counted from `origin`."""
    tracker = Tracker(Loaders(forced), origin, saving_seconds)
    loop = no_optimizer.install(tracker, kind)
    libraries.install(tracker, loop)
    inherited = []

    def start_afresh() -> None:
        """A child has none of the parent's threads, and may not free its CUDA events."""
        inherited.append(dict(vars(tracker)))
        forced_switches = tracker.switches.forced
        Tracker.__init__(tracker, tracker.loaders, origin, saving_seconds)
        tracker.switches.forced = forced_switches

    os.register_at_fork(after_in_child=start_afresh)
    loaders.watch(tracker, loop)
    steps.watch(tracker, loop)
    modules.watch(tracker)
    model_calls.watch(tracker, loop)
    _watch_failure(tracker)
    ranks.watch_data_parallel()
    caught.watch(lambda: tracker.caught)
    repeats.watch()
    model_batch.watch_trainer()
    switches.install(lambda: tracker.switches)
    tokens.watch_embeddings()
    return tracker


def _watch_failure(tracker: Tracker) -> None:
    report = sys.excepthook

    @shielded
    def finish(error: BaseException) -> None:
        tracker.caught.forget()
        if tracker.driver:
            tracker.driver.failed(error)
        if tracker.checks:
            tracker.checks.failed()
        tracker.reporter.finish(failed=True)

    def excepthook(*exception: Any) -> None:
        finish(exception[1])
        report(*exception)

    sys.excepthook = excepthook
