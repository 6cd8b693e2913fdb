"""Hears of backward passes and optimizer updates, also under a GradScaler or in a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ... import torch_internals
from ..no_optimizer import NoOptimizer
from ..shield import leave_uncompiled, replace, shielded
from ..tracker import Tracker
from ..updates import Updates


def watch(tracker: Tracker, loop: NoOptimizer) -> None:
    capture = _watch_cuda_graphs(tracker)
    _watch_backward(tracker, capture, loop)
    _watch_optimizers(tracker, capture, loop)


class _Capture:
    """Whether a CUDA graph is being captured, and the optimizers that have stepped inside it."""

    def __init__(self) -> None:
        self.active = False
        self.optimizers: list[Any] = []


def _watch_cuda_graphs(tracker: Tracker) -> _Capture:
    """Work that is captured does not run, and a CUDA call from another thread would spoil the capture."""
    graph = torch.cuda.CUDAGraph
    begin, end, replay = graph.capture_begin, graph.capture_end, graph.replay
    capture = _Capture()

    @shielded
    def replayed(optimizers: list[Any]) -> None:
        tracker.backward(None)
        for optimizer in optimizers:
            tracker.updates.starts()
            tracker.update_ends(optimizer)

    def release() -> None:
        if capture.active:
            capture.active = False
            tracker.reporter.lock.release()

    @replace(graph, "capture_begin")
    def _begin(self: Any, *args: Any, **kwargs: Any) -> None:
        if tracker.driver:
            tracker.driver.graph_captured()
        if not capture.active:
            tracker.reporter.lock.acquire()
        capture.active, capture.optimizers = True, []
        try:
            begin(self, *args, **kwargs)
        except BaseException:
            release()
            raise

    @replace(graph, "capture_end")
    def _end(self: Any) -> None:
        try:
            end(self)
            self._orchestrate_optimizers = capture.optimizers
        finally:
            release()

    @replace(graph, "replay")
    def _replay(self: Any) -> None:
        replay(self)
        if optimizers := getattr(self, "_orchestrate_optimizers", None):
            replayed(optimizers)

    return capture


def _watch_backward(tracker: Tracker, capture: _Capture, loop: NoOptimizer) -> None:
    backward, observe = torch.autograd.backward, shielded(tracker.backward)
    ended = shielded(tracker.backward_ended)
    # The file guard may have wrapped it already.
    leave_uncompiled(backward)
    running, backward_starts = False, shielded(loop.backward_starts)

    @replace(torch.autograd, "backward")
    def _backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal running
        # Activation checkpointing runs backward passes within the script's.
        if running or capture.active:
            return backward(tensors, *args, **kwargs)
        if loop.is_needed:
            backward_starts(tensors)
        observe(tensors)
        running = True
        try:
            result = backward(tensors, *args, **kwargs)
        finally:
            running = False
        ended()
        return result


def _watch_optimizers(tracker: Tracker, capture: _Capture, loop: NoOptimizer) -> None:
    @shielded
    def before_step(*_: Any) -> None:
        if not capture.active:
            tracker.updates.starts()

    @shielded
    def after_step(optimizer: Any, *_: Any) -> None:
        if loop.is_needed:
            loop.optimizer_stepped()
        if capture.active:
            capture.optimizers.append(optimizer)
        else:
            tracker.update_ends(optimizer)

    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)

    def wrap_step(owner: Any) -> None:
        step = owner.step

        @replace(owner, "step")
        def _step(self: Any, *args: Any, **kwargs: Any) -> Any:
            before_step()
            result = step(self, *args, **kwargs)
            after_step(self)
            return result

    def wrap_steps() -> None:
        for owner in vars(torch.optim).values():
            if isinstance(owner, type) and issubclass(owner, torch.optim.Optimizer):
                wrap_step(owner)

    @shielded
    def outlast_compiler() -> None:
        torch_internals.after_optimizer_hooks_are_stripped(wrap_steps)

    torch_internals.when_compiler_loads(outlast_compiler)
    _watch_scaler(tracker, capture, before_step, after_step)


def _watch_scaler(
    tracker: Tracker, capture: _Capture, before_step: Callable[..., Any], after_step: Callable[..., Any]
) -> None:
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    scale, step, loss_scaled = scaler.scale, scaler.step, shielded(Updates.loss_scaled)

    @replace(scaler, "scale")
    def _scale(self: Any, outputs: Any) -> Any:
        if not capture.active:
            loss_scaled(tracker.updates, outputs)
        return scale(self, outputs)

    @replace(scaler, "step")
    def _step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        # After an overflow the optimizer is not called, but the batch has taken its time all the same.
        before_step()
        result = step(self, optimizer, *args, **kwargs)
        after_step(optimizer)
        return result
