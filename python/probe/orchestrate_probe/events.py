"""Writes the probe's events. Every version of `orchestrate.Benchmark` looks for `step_taker` here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from .shared import protocol

# Set when a loop reports its own steps, so that none is written twice.
step_taker: Callable[[Mapping[str, object]], None] | None = None


def emit(event: str, **keys: object) -> None:
    """Appends one event that is not a step."""
    protocol.append([{"event": event, **keys}])


def append(lines: Sequence[Mapping[str, object]]) -> None:
    if step_taker is not None:
        for step in (line for line in lines if "event" not in line):
            step_taker(step)
        lines = [line for line in lines if "event" in line]
    protocol.append(lines)
