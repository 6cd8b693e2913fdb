"""Runs the script in a forked trial, as `python` would have run it from a fresh start."""

from __future__ import annotations

import builtins
import io
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from .. import startup
from .command import Command


def run(command: Command) -> None:
    """Returns or raises `SystemExit`, so that the interpreter then shuts down in its usual way."""
    _reseed()
    main = _become(command)
    if "ORCHESTRATE_PROBE" in os.environ:
        startup.start()
    try:
        if command.is_module:
            runpy._run_module_as_main(command.target)  # type: ignore[attr-defined]
        else:
            path = main.__file__ = os.path.abspath(command.target)
            vars(main).update(__loader__=SourceFileLoader("__main__", path), __cached__=None)
            with open(path, "rb") as file:
                code = compile(file.read(), path, "exec", dont_inherit=True)
            exec(code, vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        # The traceback starts at the script.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None


def _reseed() -> None:
    """Gives this trial random numbers of its own. Python has already seen to `random`."""
    sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def _become(command: Command) -> ModuleType:
    sys.argv = ["-m" if command.is_module else command.target, *command.arguments]
    if hasattr(sys, "orig_argv"):
        flags = [f"-{flag}" for flag in command.flags + "m" * command.is_module]
        sys.orig_argv = [sys.orig_argv[0], *flags, command.target, *command.arguments]
    sys.path[:0] = command.search_path
    sys.dont_write_bytecode |= "B" in command.flags
    if "u" in command.flags or os.environ.get("PYTHONUNBUFFERED"):
        for number, name in ((1, "stdout"), (2, "stderr")):
            old = getattr(sys, name)
            raw = io.FileIO(number, "w", closefd=False)
            new = io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True)
            setattr(sys, name, new)
            setattr(sys, f"__{name}__", new)
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    # multiprocessing looks for the script under both names.
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    return main
