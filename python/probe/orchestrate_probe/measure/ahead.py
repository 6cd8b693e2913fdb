"""Reads the code that the job has still to run, to tell an evaluation before training from an inference job.

It goes by names, and errs towards training: that only costs an inference job one run to its end.
"""

from __future__ import annotations

import dis
import functools
import inspect
import multiprocessing
import os
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType

from . import ranks

_VERB = r"_*((run|do|start|pre)_?)?(train|fit|learn|fine_?tune)(_(model|loop|epoch|one_\w+))?|\w+_training"
_TRAINS = re.compile(rf"{_VERB}|backward|optim|optimi[sz]er")
_LOADER = re.compile(r"(?i)(data_?|_|^)loaders?$")
# What another process will do cannot be read.
_STARTS_PROCESS = {"subprocess", "system", "spawn", "Process"}
# These serve training and inference alike, so only the names of their running functions tell.
_FRAMEWORKS = {
    "accelerate",
    "lightning",
    "lightning_fabric",
    "pytorch_lightning",
    "sentence_transformers",
    "torch",
    "transformers",
}
_SHELLS = {"sh", "bash", "dash", "zsh"}
_LEAVES = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_ALWAYS_JUMPS = {"JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
_PROBE = os.path.dirname(os.path.dirname(__file__))


def may_train() -> bool:
    """Whether the job is training, or may go on to."""
    is_helper = multiprocessing.parent_process() is not None and not ranks.are_several()
    if is_helper or _wrapper_trains():
        return True
    if any(re.fullmatch(_VERB, frame.f_code.co_name) for frame in _frames()):
        return True
    return any(_TRAINS.fullmatch(name) or name in _STARTS_PROCESS for name in _names_ahead())


def may_use_loader() -> bool:
    return any(map(_LOADER.search, _names_ahead()))


def _names_ahead() -> Iterator[str]:
    """Those in the rest of each running function, and in the user's functions that it names."""
    functions = _users_functions(len(sys.modules))
    to_read = [
        (frame.f_code, frame.f_lasti)
        for frame in _frames()
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _FRAMEWORKS
    ]
    nested = [inner for code, _ in to_read for inner in _nested(code)]
    read = set()
    while to_read:
        code, offset = place = to_read.pop()
        if place in read:
            continue
        read.add(place)
        names, lambdas = _still_to_run(code, offset)
        yield from names
        called = [inner for inner in (*nested, *_nested(code)) if inner.co_name in names]
        if not _is_installed(code.co_filename):
            called += [function for name in names for function in functions.get(name, ())]
        to_read += [(function, 0) for function in (*called, *lambdas)]


def _frames() -> Iterator[FrameType]:
    """Those of all threads, bar Python's own and the probe's."""
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            file = frame.f_code.co_filename
            is_pythons = file.startswith((_STANDARD_LIBRARY, "<frozen")) and not _is_installed(file)
            if not is_pythons and not file.startswith(_PROBE):
                yield frame
            frame = frame.f_back


def _is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


@functools.lru_cache(maxsize=1024)
def _still_to_run(code: CodeType, offset: int) -> tuple[frozenset[str], list[CodeType]]:
    """The names, and the lambdas and comprehensions, that can be reached from the instruction at `offset`."""
    instructions = list(dis.get_instructions(code))
    index = {op.offset: at for at, op in enumerate(instructions)}
    reached: set[int] = set()
    to_visit = [max(at for start, at in index.items() if start <= max(offset, 0))]
    while to_visit:
        if (at := to_visit.pop()) in reached or at == len(instructions):
            continue
        reached.add(at)
        op = instructions[at]
        if op.opcode in dis.hasjrel or op.opcode in dis.hasjabs:
            to_visit.append(index[op.argval])
        if op.opname not in _LEAVES and op.opname not in _ALWAYS_JUMPS:
            to_visit.append(at + 1)
    names: set[str] = set()
    lambdas = []
    for op in (instructions[at] for at in reached):
        if isinstance(op.argval, CodeType) and op.argval.co_name.startswith("<"):
            lambdas.append(op.argval)
        elif op.opname.startswith(("LOAD_", "IMPORT_")) and op.opname != "LOAD_CONST":
            for name in op.argval if isinstance(op.argval, tuple) else [op.argval]:
                names.update(str(name).split("."))
    return frozenset(names), lambdas


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


@functools.lru_cache(maxsize=1)
def _users_functions(_modules_loaded: int) -> dict[str, list[CodeType]]:
    """The functions and methods of the modules that are not installed, by the names that call them."""
    found = defaultdict(list)

    def add(name: str, value: object) -> None:
        if type(value) in (staticmethod, classmethod):
            value = value.__func__  # type: ignore[attr-defined]
        code = getattr(inspect.unwrap(value), "__code__", None) if type(value) is FunctionType else None
        if code is not None and is_users(code.co_filename):
            found[name].append(code)

    for module in list(sys.modules.values()):
        members = object.__getattribute__(module, "__dict__") if inspect.ismodule(module) else {}
        if not is_users(members.get("__file__")):
            continue
        for name, value in list(members.items()):
            add(name, value)
            for method, function in vars(value).items() if issubclass(type(value), type) else ():
                add(name if method in ("__init__", "__call__") else method, function)
    return found


def is_users(file: object) -> bool:
    return type(file) is str and not _is_installed(file) and not file.startswith((_STANDARD_LIBRARY, _PROBE))


@functools.cache
def _wrapper_trains() -> bool:
    """Whether this is one program of a shell script that also speaks of training."""
    parent = Path(f"/proc/{os.getppid()}")
    program, *arguments = os.fsdecode((parent / "cmdline").read_bytes()).split("\0")
    if os.path.basename(program) not in _SHELLS:
        return False
    scripts = [parent / "cwd" / argument for argument in arguments[:2]]
    texts = [script.read_text(errors="replace") for script in scripts if os.path.isfile(script)]
    words = set(re.sub(r"#.*", "", "\n".join([*arguments, *texts])).split()) - set(sys.argv)
    return any(re.search(r"(?<![a-z])(pre)?(train(?!ed)|fine.?tun|fit\b)", word) for word in words)
