"""Finds the steps of an inference job that has no DataLoader. Each call of its model begins the next."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

import torch
from torch.utils.data import get_worker_info

from .. import torch_internals
from . import ahead
from .no_optimizer import NoOptimizer
from .shield import before_compiling, shielded
from .tracker import Tracker

# Fewer calls than this may only warm the model up, or check its shapes.
_LOOP_CALLS = 3


class ModelCalls:
    def __init__(self, tracker: Tracker, loop: NoOptimizer) -> None:
        self._tracker, self._loop = tracker, loop
        self._calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        # The first module to be called in a loop.
        self._model: Any = None
        self._has_stepped = False
        self._hook = torch.nn.modules.module.register_module_forward_pre_hook(shielded(self._called))

    def stop(self) -> None:
        self._hook.remove()
        self._model = None

    def _called(self, module: Any, inputs: Any) -> None:
        if self._has_stepped and module is not self._model:
            return
        if self._loop.shows_other_steps() or get_worker_info() is not None:
            self.stop()
        elif self._model is None:
            self._look_for_loop(module, inputs)
        elif module is self._model and _is_new_call():
            self._has_stepped = True
            self._loop.batch_inferred(module)
        else:
            self._tracker.facts.model_batch.module_called(inputs, is_model=False)

    def _look_for_loop(self, module: Any, inputs: Any) -> None:
        may_learn = module.training and torch.is_grad_enabled()
        if may_learn or next(module.parameters(), None) is None or not _is_outermost() or not _is_new_call():
            return
        self._calls[module] = self._calls.get(module, 0) + 1
        if self._calls[module] < _LOOP_CALLS:
            return
        if not self._loop.infers():
            self._loop.model_runs_unmeasured()
            self.stop()
        elif ahead.may_use_loader():
            self.stop()
        else:
            self._model = module
            self._tracker.facts.model_batch.module_called(inputs, is_model=True)


def _callers() -> list[FrameType]:
    """Innermost first."""
    frames = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames


def _is_outermost() -> bool:
    """Whether no other module's call is under way. A layer may be called many times for one batch."""
    return sum(frame.f_code is torch_internals.MODULE_CALL for frame in _callers()) <= 1


def _is_new_call() -> bool:
    """False where a library calls the model again within one call of the script's, as `generate` does."""
    frames = _callers()
    pairs = zip(frames, frames[1:])
    called = next((inner for inner, outer in pairs if ahead.is_users(outer.f_code.co_filename)), None)
    if called is None:
        return True
    # Keeping the frame would keep its tensors alive, so it is marked by a flag that only a debugger reads.
    is_new, called.f_trace_lines = called.f_trace_lines, False
    return is_new


def watch(tracker: Tracker, loop: NoOptimizer) -> None:
    before_compiling(ModelCalls(tracker, loop).stop)
