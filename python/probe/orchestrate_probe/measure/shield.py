"""Keeps the probe from showing: its errors never reach the script, and neither compiler traces it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import events, torch_internals
from ..torch_internals import set_compiler

_said: set[str] = set()
_uncompiled: set[object] = set()


def warn(message: str) -> None:
    """Tells the user something with the result, once."""
    if message not in _said:
        _said.add(message)
        events.emit("warning", message=message)


def shielded(observer: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `observer`, made safe to call from the script's own code. It gives None if it fails."""

    def call(*args: Any) -> Any:
        # What `torch.compiler.disable` does, at a fraction of its cost and without importing the compiler.
        compiler = set_compiler(None)
        try:
            # `torch.jit.trace` would record what the observer reads, and then find that its traces differ.
            return None if torch.jit.is_tracing() else observer(*args)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            warn(f"the probe failed in {observer.__name__}, so figures may be missing: {cause}")
            return None
        finally:
            set_compiler(compiler)

    torch_internals.never_trace(call)
    leave_uncompiled(call)
    return call


def replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], Any]:
    """Decorates a function that takes the place of `owner.name`, with its name and signature."""

    def decorate(wrapper: Callable[..., Any]) -> Any:
        leave_uncompiled(wrapper)
        setattr(owner, name, functools.wraps(getattr(owner, name))(wrapper))
        return wrapper

    return decorate


def for_each_subclass(base: Any, callback: Callable[[Any], None]) -> None:
    """Calls back with each subclass of `base`: those that a fork server has imported, and those to come."""
    known = base.__subclasses__()
    for subclass in known:
        known += [further for further in subclass.__subclasses__() if further not in known]
        shielded(callback)(subclass)
    earlier = vars(base).get("__init_subclass__")

    def defined(subclass: Any, /, **keywords: Any) -> None:
        if earlier is None:
            super(base, subclass).__init_subclass__(**keywords)
        else:
            earlier.__func__(subclass, **keywords)
        shielded(callback)(subclass)

    base.__init_subclass__ = classmethod(defined)


def before_compiling(callback: Callable[[], object]) -> None:
    """Calls back at each `torch.compile`, before anything is traced, so that a hook can be removed."""

    @shielded
    def patch_compiler() -> None:
        context = torch_internals.compile_context()
        construct = context.__init__

        @replace(context, "__init__")
        def _construct(*args: Any, **kwargs: Any) -> None:
            callback()
            construct(*args, **kwargs)

    torch_internals.when_compiler_loads(patch_compiler)


def leave_uncompiled(function: Callable[..., Any]) -> None:
    """Skips this one frame. What it calls is compiled as it would have been."""

    def skip() -> None:
        try:
            torch_internals.skip_frame(function)
        except Exception as error:
            warn(f"the probe cannot hide from torch.compile, which may recompile: {error!r}")

    if function.__code__ not in _uncompiled:
        _uncompiled.add(function.__code__)
        torch_internals.when_compiler_loads(skip)
