"""Says what a stack is doing, by the user's own function and line."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from types import CodeType, FrameType

from torch.utils.data import IterableDataset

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
        givers = [frame for frame in library if frame.f_code.co_name in _GIVES_SAMPLES]
        return (called or function((givers or library)[0]), None) if library else None
    name = function(own)
    if transform is None and not name.endswith(_GIVES_SAMPLES):
        return name, place(own)
    return f"{called + ' in ' if called else ''}{name} ({place(own)})", None


def dataset_cost(innermost: FrameType) -> tuple[str, None] | None:
    """The dataset's own method, for a frame that only passes its samples on.

    A thread can be looked at only between certain instructions. So a dataset that is written in C, or whose
    last act is an operator such as `x[i] * 2`, is seen only once it has returned to such a frame.
    """
    passer = innermost.f_locals.get("self") if _passes_on(innermost.f_globals.get("__name__")) else None
    dataset = passer
    while (inner := _wrapped(dataset)) is not None:
        dataset = inner
    if dataset is passer:
        return None
    kind = dataset.__class__
    name = "__iter__" if isinstance(dataset, IterableDataset) else "__getitem__"
    code = getattr(getattr(kind, name, None), "__code__", None)
    if code is None or not _is_users_file(code.co_filename):
        return f"{kind.__name__}.{name}", None
    return f"{kind.__name__}.{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})", None


def _passes_on(module: object) -> bool:
    return str(module).startswith(("torch.utils.data.", __name__.partition(".")[0]))


def _wrapped(wrapper: object) -> object:
    """The dataset of a fetcher or a Subset."""
    fields = getattr(wrapper, "__dict__", {}) if _passes_on(wrapper.__class__.__module__) else {}
    return fields.get("dataset", fields.get("_dataset"))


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
    library = frames if own is None else frames[: frames.index(own)]
    called = next((frame for frame in library if not _is_plumbing(frame)), frames[0])
    return f"{function(called)} ({place(called)}){f' from {place(own)}' if own else ''}"
