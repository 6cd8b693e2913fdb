"""Runs the job with the chosen speed-ups from its start, as it will run after the user's edits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..measure.tracker import Tracker
from .frameworks import LIGHTNING, TRAINER
from .job import WATCHED_STEPS, Job
from .switch import LOADER, all_switches, parsed


def install(tracker: Tracker, offers: Sequence[Mapping[str, Any]]) -> None:
    """An argument of a framework or of the loader is given just as the user will give it."""
    given: dict[str, dict[str, Any]] = {TRAINER: {}, LIGHTNING: {}, LOADER: {}}
    from_outside = set()
    for offer in offers:
        for edit in offer["edits"]:
            if edit["kind"] in ("argument", "flag") and edit["of"] in given:
                given[edit["of"]].update([parsed(edit["code"])])
            else:
                from_outside.add(offer["name"])
    tracker.loaders.forced = {**tracker.loaders.forced, **given[LOADER]}
    job = Job(given)
    job.added_code = "\n".join(edit["code"] for offer in offers for edit in offer["edits"])
    chosen = [switch for switch in all_switches(job) if switch.name in from_outside]

    def turn_on() -> None:
        for switch in chosen:
            switch.turn(True)

    def update_ends(_backwards: int) -> None:
        if tracker.timer.steps_ended == WATCHED_STEPS - 1:
            job.stop_watching()

    job.found = turn_on
    tracker.before_update.append(update_ends)
