"""Hears of the model's first calls, and of its switch to evaluation."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.utils.data import get_worker_info

from ..shield import before_compiling, replace, shielded
from ..tracker import Tracker


def watch(tracker: Tracker) -> None:
    _watch_first_forward(tracker)
    _watch_eval_mode(tracker)


def _watch_first_forward(tracker: Tracker) -> None:
    """Sees the model and its input until the first update, as an early call may only check the shapes.

    The hook is gone before anything is compiled.
    """
    called: list[weakref.ref[Any]] = []

    @shielded
    def before_forward(module: Any, inputs: Any) -> None:
        if get_worker_info() is not None:
            handle.remove()
        elif torch.is_grad_enabled():
            if not called and any(p.requires_grad for p in module.parameters()):
                called.append(weakref.ref(module))
                tracker.facts.model_called(module)
            if called:
                tracker.facts.model_batch.module_called(inputs, is_model=called[0]() is module)

    handle = torch.nn.modules.module.register_module_forward_pre_hook(before_forward)
    before_compiling(handle.remove)
    tracker.before_update.append(lambda _: handle.remove())


def _watch_eval_mode(tracker: Tracker) -> None:
    """`model.eval()` shows an evaluation that has no loader, or that turns gradients off batch by batch."""
    module = torch.nn.Module
    set_to_eval, train = module.eval, module.train
    set_to_train = shielded(lambda: tracker.timer.pauses.end(tracker.timer.step))
    compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    @shielded
    def observe(model: Any) -> None:
        if not tracker.model_set_to_eval(model):
            return

        # In place only until it is next called: it runs for each submodule, in some scripts at each step.
        @replace(module, "train")
        def _train(self: Any, mode: bool = True) -> Any:
            if mode and not compiling():
                module.train = train
                set_to_train()
            return train(self, mode)

    @replace(module, "eval")
    def _eval(self: Any) -> Any:
        result = set_to_eval(self)
        if not compiling():
            observe(self)
        return result
