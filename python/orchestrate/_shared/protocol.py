"""A trial's variables and its events file, as `crates/protocol` defines them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping

# Bound now, so that the file guard's replacements never see these calls.
from os import close as _close
from os import open as _open
from os import write as _write

BATCH = "ORCHESTRATE_BATCH"
EVENTS = "ORCHESTRATE_EVENTS"
PROBE = "ORCHESTRATE_PROBE"
PROFILE = "ORCHESTRATE_PROFILE"
SCRATCH = "ORCHESTRATE_SCRATCH"
SEED = "ORCHESTRATE_SEED"
# The first interpreter of a trial sets this, so that all its ranks count time from the same moment.
ORIGIN = "ORCHESTRATE_PROBE_ORIGIN"

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode
# For a script that clears its environment.
_path_at_start = os.environ.get(EVENTS, "")


def whole_number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def append(lines: Iterable[Mapping[str, object]]) -> None:
    """Appends with one write, so that the lines of several processes never mix. A failure is not raised."""
    text = "".join(_encode(line) + "\n" for line in lines)
    path = os.environ.get(EVENTS) or _path_at_start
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
