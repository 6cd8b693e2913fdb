"""Appends lines to the trial's events file. A line is never torn, and a failure to write is never raised."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

# Bound now, so that the file guard's replacements never see these calls.
from os import close as _close
from os import open as _open
from os import write as _write

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_CLOEXEC


def emit(event: str, **keys: object) -> None:
    """Appends one event that is not a step."""
    append([{"event": event, **keys}])


def append(lines: Iterable[Mapping[str, object]]) -> None:
    """Appends whole lines with one write, so that those of several processes never mix."""
    import json

    text = "".join(json.dumps(line, separators=(",", ":"), default=str) + "\n" for line in lines)
    if not text or not _path():
        return
    # Opened each time: a descriptor kept open could be closed, and its number reused, by the script.
    try:
        descriptor = _open(_path(), _FLAGS, 0o644)
        try:
            _write(descriptor, text.encode())
        finally:
            _close(descriptor)
    except OSError:
        pass


_remembered = os.environ.get("ORCHESTRATE_EVENTS", "")


def _path() -> str:
    return os.environ.get("ORCHESTRATE_EVENTS") or _remembered
