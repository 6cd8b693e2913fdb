"""Says what a stack is doing, by the user's own function and line."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from types import CodeType, FrameType

_PROBE = os.path.dirname(os.path.dirname(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# A transform or a collator is known by its class.
_CALLS_OBJECT = ("__call__", "forward")
# These do all of a dataset's work, so each of their lines is a cost of its own.
_GIVES_SAMPLES = ("__getitem__", "__getitems__", "__iter__", "__next__")


def is_probes(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PROBE)


def is_users(frame: FrameType) -> bool:
    return _is_users_file(frame.f_code.co_filename)


@functools.cache
def _is_users_file(path: str) -> bool:
    installed = "site-packages" in path or "dist-packages" in path
    return not installed and not path.startswith((_PROBE, _STANDARD_LIBRARY, "<"))


def outwards(frame: FrameType | None, until: CodeType | None = None) -> Iterator[FrameType]:
    """The job's frames from `frame` to the outermost, or to the one that runs `until`."""
    while frame is not None and frame.f_code is not until:
        if not is_probes(frame):
            yield frame
        frame = frame.f_back


def place(frame: FrameType) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno or frame.f_code.co_firstlineno}"


def function(frame: FrameType) -> str:
    code = frame.f_code
    if code.co_name in _CALLS_OBJECT and "self" in frame.f_locals:
        return type(frame.f_locals["self"]).__name__
    # A comprehension is part of its function.
    path = getattr(code, "co_qualname", code.co_name).split(".<locals>.")
    return next((name for name in reversed(path) if not name.endswith(("comp>", "<genexpr>"))), path[-1])


def loader_cost(frames: list[FrameType]) -> tuple[str, str | None] | None:
    """A name for the stack, innermost frame first, and the line if the name covers several."""
    own = next(filter(is_users, frames), None)
    library = frames if own is None else frames[: frames.index(own)]
    transform = next((frame for frame in library if frame.f_code.co_name in _CALLS_OBJECT), None)
    public = [frame for frame in library if not _is_plumbing(frame)]
    first_call = transform or (public[-1] if public else None)
    called = _lazy_decoding(library) or (first_call and function(first_call))
    if own is None:
        return (called or function(library[0]), None) if library else None
    name = function(own)
    if transform is None and not name.endswith(_GIVES_SAMPLES):
        return name, place(own)
    return f"{called + ' in ' if called else ''}{name} ({place(own)})", None


def _lazy_decoding(library: list[FrameType]) -> str | None:
    """Pillow reads and decodes a file only when a transform first needs its pixels."""
    for frame in library:
        if frame.f_code.co_name == "load" and frame.f_globals.get("__name__") == "PIL.ImageFile":
            return "reading images" if "read" in library[0].f_code.co_name else "decoding images"
    return None


def _is_plumbing(frame: FrameType) -> bool:
    return frame.f_code.co_name.startswith(("_", "<")) or frame.f_code.co_name in ("fetch", "wrapper")


def stall(frames: list[FrameType]) -> str:
    """A name for a line that waits for the GPU."""
    own = next(filter(is_users, frames), None)
    if own is frames[0]:
        return place(own)
    return f"{function(frames[0])} ({place(frames[0])}){f' from {place(own)}' if own else ''}"
