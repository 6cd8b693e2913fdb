"""Finds the modules that the script itself calls, and changes how they run."""

from __future__ import annotations

import functools
import linecache
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.utils.data import get_worker_info

from ..diagnosis import names
from ..measure.guess import variables_of
from ..measure.shield import leave_uncompiled, shielded

Forward = Callable[..., Any]
_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


class Model:
    def __init__(self, called: Any, caller: FrameType | None, skips_call: bool) -> None:
        self.called, self.module = called, called.module if isinstance(called, _WRAPPERS) else called
        self.note_caller(caller)
        self.skips_call = skips_call
        self.plain: Forward = self.module.forward
        self.compiled: Forward | None = None
        # Each takes a forward function and returns another.
        self.wrappers: dict[str, Callable[[Forward], Forward]] = {}

    def note_caller(self, caller: FrameType | None) -> None:
        """Takes the script's name for it, and the line that calls it."""
        name = caller and _name_in(caller, self.called) or "model"
        self.name = name if self.module is self.called else f"{name}.module"
        self.place = caller and names.place(caller)

    def wrap(self, name: str, wrapper: Callable[[Forward], Forward] | None) -> None:
        self.wrappers.pop(name, None)
        if wrapper is not None:
            self.wrappers[name] = wrapper
        self.refresh()

    def refresh(self) -> None:
        forward = self.compiled or self.plain
        for wrapper in self.wrappers.values():
            forward = functools.wraps(self.plain)(wrapper(forward))
        if forward != self.module.forward:
            vars(self.module)["forward"] = forward


def _name_in(frame: FrameType, module: Any) -> str | None:
    variables = {**frame.f_globals, **variables_of(frame)}
    owner = variables.get("self")
    held = (
        dict(owner.named_children()) if isinstance(owner, torch.nn.Module) else getattr(owner, "__dict__", {})
    )
    variables.update({f"self.{name}": value for name, value in held.items()})
    aliases = [name for name, value in variables.items() if value is module and name != "self"]
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return max(aliases, key=lambda name: (name in line, len(name)), default=None)


def users_frame() -> FrameType | None:
    return next(filter(names.is_users, names.outwards(sys._getframe())), None)


def called_by_script(module: Any) -> tuple[Any, FrameType | None]:
    """The model, which is `module` or has been called as `model.forward(x)`, and the line that called it."""
    caller = users_frame()
    for frame in names.outwards(sys._getframe()):
        owner = variables_of(frame).get("self") if frame.f_code.co_name == "forward" else None
        if isinstance(owner, torch.nn.Module):
            module, caller = owner, next(filter(names.is_users, names.outwards(frame.f_back)), None)
    return module, caller


def watch_calls(called: Callable[[Any, Any], None]) -> Callable[[], None]:
    """Calls back with each outermost module and its inputs, before it runs. Returns what ends that."""
    owner: Any = torch.nn.Module
    call, tell, is_watching = owner.__call__, shielded(called), True
    compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def outermost(module: Any, *args: Any, **kwargs: Any) -> Any:
        if compiling() or get_worker_info() is not None:
            return call(module, *args, **kwargs)
        owner.__call__ = call
        try:
            tell(module, (args, kwargs))
            return call(module, *args, **kwargs)
        finally:
            if is_watching:
                owner.__call__ = outermost

    def stop() -> None:
        nonlocal is_watching
        is_watching, owner.__call__ = False, call

    leave_uncompiled(outermost)
    owner.__call__ = outermost
    return stop
