"""Weighs the job's settings against a value that it ran with, and the trail from that value."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from .settings import Medium, Setting, key_of
from .trail import Trail, Way

# The names that each value usually has.
LIKE = {
    "batch": re.compile(r"(?i)^(?!.*(accum|num_|batches|norm|log|sampler))(.*batch|(.*_)?(bs|bsz|mbs)$)"),
    "workers": re.compile(r"(?i)^(?!.*(process|persistent)).*workers?(_per_gpu)?$"),
    "accumulation": re.compile(r"(?i)accum|grad_acc|^update_freq$"),
    "checkpointing": re.compile(r"(?i)(grad|gradient|activation)_?(checkpoint|ckpt)"),
}
_EVALUATION = re.compile(r"(?i)(?<![a-z])(val|valid|validation|eval|test|predict)(?![a-z])")
# Each one that is wrong costs a start of the job.
_MOST_CANDIDATES = 3


class Ran(NamedTuple):
    """What the job ran with."""

    sets: str
    # None where only a setting can tell.
    value: int | None
    ranks: int
    accumulation: int
    # Whether further words on the command would reach the script.
    takes_words: bool


def best(ran: Ran, trail: Trail, settings: Iterable[Setting]) -> list[dict[str, Any]]:
    """The likeliest knobs, as `crates/protocol/src/knobs.rs` gives them."""
    ways = [
        (it, min(filter(None, map(trail.keys.get, it.keys)), key=_steps, default=None)) for it in settings
    ]
    weighed = [it for setting, way in [*ways, *trail.literals] if (it := _weigh(ran, trail, setting, way))]
    knobs = [knob for _, knob in sorted(weighed, key=lambda it: it[0])][:_MOST_CANDIDATES]
    # A setting with the right name may well be used for something else, but the argument cannot be.
    at = sum(knob["traced"] for knob in knobs) if ran.sets == "workers" else len(knobs)
    knobs[at:at] = [_knob(ran, it, traced=False) for it in trail.last_resorts if it.value == ran.value]
    distinct: dict[str, dict[str, Any]] = {}
    for knob in knobs:
        distinct.setdefault(str(knob["place"]) if "start" in knob["place"] else knob["name"], knob)
    return list(distinct.values())


def _steps(way: Way) -> int:
    return way.steps


def _weigh(ran: Ran, trail: Trail, setting: Setting, way: Way | None) -> tuple[Any, dict[str, Any]] | None:
    """None if it cannot be the knob. The lowest weight is the likeliest."""
    named_for = {sets for sets, like in LIKE.items() if any(map(like.search, setting.keys))}
    if isinstance(setting.value, bool) != (ran.sets == "checkpointing"):
        return None
    if ran.sets not in named_for and (way is None or named_for):
        return None
    if way is None and (setting.medium is Medium.VARIABLE or _EVALUATION.search(setting.name)):
        return None
    knob = _knob(ran, setting, traced=way is not None)
    holds, runs = knob["holds"], knob["runs"]
    is_usual = holds in (runs, runs * ran.ranks)
    per_step = runs * ran.accumulation
    if ran.sets == "batch" and per_step > runs and holds in (per_step, per_step * ran.ranks):
        divides_by_it = any(map(LIKE["accumulation"].search, trail.keys))
        if divides_by_it or not is_usual:
            knob["times_accumulation"], is_usual = ran.accumulation, True
    is_multiple = holds and runs and (holds % runs == 0 or runs % holds == 0)
    if not is_usual and not (way and way.is_scaled and is_multiple):
        return None
    is_out_of_reach = setting.place["kind"] == "end" and not ran.takes_words
    holders = len(trail.holders.intersection(map(key_of, setting.name.split("."))))
    weight = (
        is_out_of_reach,
        way is None,
        bool(_EVALUATION.search(setting.name)),
        not is_usual,
        setting.medium,
        way.steps if way else 0,
        -holders,
    )
    return weight, knob


def _knob(ran: Ran, setting: Setting, traced: bool) -> dict[str, Any]:
    return {
        "sets": ran.sets,
        "name": setting.name,
        "holds": int(setting.value),
        "runs": int(setting.value if ran.value is None else ran.value),
        "traced": traced,
        "place": setting.place,
        "spelling": setting.spelling,
    }
