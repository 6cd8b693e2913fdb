"""Guesses whether a loader is for training as it is built, from the code that builds it.

The script may take `len(loader)` at once, so this cannot wait for proof. `loaders` puts a wrong guess right.
"""

from __future__ import annotations

import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from . import options

# A name outweighs a hint, and a hint outweighs shuffling. From CONFIDENT up, two kinds of evidence agree
# or the script has said so itself.
_NAME, _HINT, CONFIDENT = 4, 2, 3
_FRAMES = 8
_TRAINING = re.compile(r"(train|training|trn|tr|trainval)(loader|dataloader|set|dataset|data|ds|dl)?")
_EVALUATION = re.compile(
    r"(val|valid|validate|validation|eval|evaluate|evaluation|test|testing|dev|predict|inference|holdout)"
    r"(loader|dataloader|set|dataset|data|ds|dl)?"
)
_ABOUT_DATA = re.compile(r"loader|data|dl|iter|queue|batches", re.IGNORECASE)
_FLAGS = {"is_training", "is_train", "training", "train", "for_training"}
_FRAMEWORKS = {"accelerate", "lightning", "lightning_fabric", "pytorch_lightning"}


class Caller(NamedTuple):
    """One frame of the code that is building a loader."""

    code: CodeType
    instruction: int
    variables: dict[str, Any]
    in_framework: bool


def callers(loader: Any) -> list[Caller]:
    """The frames that called the loader's constructor, nearest first."""
    found: list[Caller] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and len(found) < _FRAMES:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("orchestrate_probe", "torch", "runpy"):
            variables = variables_of(frame)
            if variables.get("self") is not loader:
                found.append(Caller(frame.f_code, frame.f_lasti, variables, package in _FRAMEWORKS))
        frame = frame.f_back
    return found


def names_of(thing: object) -> set[str]:
    """The variables and attributes by which the running code knows `thing`."""
    names: set[str] = set()
    for caller in callers(thing):
        scope = {**getattr(caller.variables.get("self"), "__dict__", {}), **caller.variables}
        names.update(name for name, value in scope.items() if value is thing)
    return names


def score(loader: Any, stack: list[Caller]) -> int:
    """Above 0 for what looks like a training loader, below 0 for an evaluation loader."""
    named = next(filter(None, (_named(caller, at == 0) for at, caller in enumerate(stack))), 0)
    hinted = next(filter(None, (_hinted(caller, loader.dataset) for caller in stack[:3])), 0)
    looks = int(options.shuffles(loader)) + int(options.drops_last(loader))
    return looks + (_NAME * named or _HINT * (hinted or _split_of(loader.dataset)))


def variables_of(frame: FrameType) -> dict[str, Any]:
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED or sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # Reading them fills the dictionary that `locals()` returns, which then keeps dead tensors alive.
    if {"locals", "vars", "exec", "eval"}.intersection(frame.f_code.co_names) and _calls_locals(frame.f_code):
        return {}
    snapshot = frame.f_locals
    variables = dict(snapshot)
    if frame.f_trace is None:
        snapshot.clear()
    return variables


@functools.lru_cache(maxsize=256)
def _calls_locals(code: CodeType) -> bool:
    names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    return not names.isdisjoint({"locals", "exec", "eval"})


def _named(caller: Caller, nearest: bool) -> int:
    """What the script calls the loader: `val_loader = ...`, `def train_dataloader`, `is_training=True`."""
    target = _target(caller.code, caller.instruction)
    if (nearest or _ABOUT_DATA.search(target)) and _side([target]):
        return _side([target])
    if not _ABOUT_DATA.search(caller.code.co_name):
        return 0
    arguments = caller.code.co_varnames[: caller.code.co_argcount + caller.code.co_kwonlyargcount]
    flags = [caller.variables.get(name) for name in arguments if name in _FLAGS]
    if flags and isinstance(flags[0], bool):
        return 1 if flags[0] else -1
    return _side([caller.code.co_name])


def _hinted(caller: Caller, dataset: Any) -> int:
    """What it calls the dataset, or the split that a variable names, as in `for x in ("train", "val")`."""
    variables = caller.variables
    scope = {**getattr(variables.get("self"), "__dict__", {}), **variables}
    names = [name for name, value in scope.items() if value is dataset]
    for table in scope.values():
        if type(table) is dict and len(table) <= 8:
            names += [key for key, value in table.items() if value is dataset and isinstance(key, str)]
    splits = [value for value in variables.values() if type(value) is str and value.isalpha()]
    return _side(names) or _side(splits)


def _split_of(dataset: Any) -> int:
    attributes = getattr(dataset, "__dict__", {})
    if isinstance(attributes.get("train"), bool):
        return 1 if attributes["train"] else -1
    texts = [attributes.get(name) for name in ("split", "mode", "phase", "root")]
    return _side(text.rstrip("/").rpartition("/")[2] for text in texts if isinstance(text, str))


def _side(names: Iterable[str]) -> int:
    """1 if the names speak only of training, -1 if only of evaluation, or else 0."""
    words = [word.lower() for name in names for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]
    return any(map(_TRAINING.fullmatch, words)) - any(map(_EVALUATION.fullmatch, words))


@functools.lru_cache(maxsize=256)
def _target(code: CodeType, instruction: int) -> str:
    """The names in the assignment that will take the result of the call at `instruction`, if any."""
    names = []
    for op in dis.get_instructions(code):
        if op.offset <= instruction or op.opname == "EXTENDED_ARG":
            continue
        name = op.argval[0] if isinstance(op.argval, tuple) and op.argval else op.argval
        if isinstance(name, str):
            names.append(name)
        if op.opname.startswith("STORE_"):
            return " ".join(names)
        if not op.opname.startswith("LOAD_") or len(names) > 3:
            break
    return ""
