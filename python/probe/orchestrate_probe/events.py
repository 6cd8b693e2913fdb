"""Appends lines to the trial's events file. A line is never torn, and a failure to write is never raised."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping

# Bound now, so that the file guard's replacements never see these calls.
from os import close as _close
from os import open as _open
from os import write as _write

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_CLOEXEC
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode
# For a script that clears its environment.
_path_at_start = os.environ.get("ORCHESTRATE_EVENTS", "")

# Set by the `orchestrate` package when a loop reports its own steps, so that none is written twice.
step_taker: Callable[[Mapping[str, object]], None] | None = None


def emit(event: str, **keys: object) -> None:
    """Appends one event that is not a step."""
    append([{"event": event, **keys}])


def append(lines: Iterable[Mapping[str, object]]) -> None:
    """Appends whole lines with one write, so that those of several processes never mix."""
    text = ""
    for line in lines:
        if step_taker is None or "event" in line:
            text += _encode(line) + "\n"
        else:
            step_taker(line)
    path = os.environ.get("ORCHESTRATE_EVENTS") or _path_at_start
    if not text or not path:
        return
    # Opened each time: a descriptor kept open could be closed, and its number reused, by the script.
    try:
        descriptor = _open(path, _FLAGS, 0o644)
        try:
            _write(descriptor, text.encode())
        finally:
            _close(descriptor)
    except OSError:
        pass
