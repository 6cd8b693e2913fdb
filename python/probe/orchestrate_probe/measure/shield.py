"""Keeps the probe from showing: its errors never reach the script, and `torch.compile` never traces it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import events, hooks

_said: set[str] = set()
_uncompiled: set[object] = set()
_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame


def warn(message: str) -> None:
    """Tells the user something with the result, once."""
    if message not in _said:
        _said.add(message)
        events.emit("warning", message=message)


def shielded(observer: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `observer`, made safe to call from the script's own code. It gives None if it fails."""

    def call(*args: Any) -> Any:
        # What `torch.compiler.disable` does, at a fraction of its cost and without importing the compiler.
        compiler = _set_compiler(None)
        try:
            return observer(*args)
        except Exception as error:
            warn(f"the probe failed in {observer.__name__}, so figures may be missing: {error!r}")
            return None
        finally:
            _set_compiler(compiler)

    vars(call)["_torchdynamo_disable"] = True
    leave_uncompiled(call)
    return call


def replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], Any]:
    """Decorates a function that takes the place of `owner.name`, with its name and signature."""

    def decorate(wrapper: Callable[..., Any]) -> Any:
        leave_uncompiled(wrapper)
        setattr(owner, name, functools.wraps(getattr(owner, name))(wrapper))
        return wrapper

    return decorate


def leave_uncompiled(function: Callable[..., Any]) -> None:
    """Skips this one frame. What it calls is compiled as it would have been."""

    def skip(dynamo: Any) -> None:
        try:
            dynamo.eval_frame.skip_code(function.__code__)
        except Exception as error:
            warn(f"the probe cannot hide from torch.compile, which may recompile: {error!r}")

    if function.__code__ not in _uncompiled:
        _uncompiled.add(function.__code__)
        hooks.when_imported("torch._dynamo", skip)
