"""Keeps the probe from showing: its errors never reach the script, and `torch.compile` never traces it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .. import events, hooks

_said: set[str] = set()


def warn(message: str) -> None:
    """Tells the user something with the result, once."""
    if message not in _said:
        _said.add(message)
        events.emit("warning", message=message)


def harmless(observer: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `observer`, made to warn and give None where it would have raised."""

    def call(*args: Any) -> Any:
        try:
            return observer(*args)
        except Exception as error:
            warn(f"the probe failed in {observer.__name__}, so figures may be missing: {error!r}")
            return None

    return call


def shielded(observer: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `observer`, made harmless and safe to call from code that `torch.compile` is running."""
    target = harmless(observer)

    def call(*args: Any) -> Any:
        return target(*args)

    def hide(dynamo: Any) -> None:
        nonlocal target
        target = dynamo.disable(target)

    _once_dynamo_loads(hide)
    _leave_uncompiled(call)
    return call


def replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], Any]:
    """Decorates a function that takes the place of `owner.name`, with its name and signature."""

    def decorate(wrapper: Callable[..., Any]) -> Any:
        _leave_uncompiled(wrapper)
        setattr(owner, name, functools.wraps(getattr(owner, name))(wrapper))
        return wrapper

    return decorate


def _leave_uncompiled(function: Callable[..., Any]) -> None:
    """Skips this one frame. What it calls is compiled as it would have been."""
    _once_dynamo_loads(lambda dynamo: dynamo.eval_frame.skip_code(function.__code__))


def _once_dynamo_loads(action: Callable[[Any], object]) -> None:
    def attempt(dynamo: Any) -> None:
        try:
            action(dynamo)
        except Exception as error:
            warn(f"the probe cannot hide from torch.compile, which may recompile: {error!r}")

    hooks.when_imported("torch._dynamo", attempt)
