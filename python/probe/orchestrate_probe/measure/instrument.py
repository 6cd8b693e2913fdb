"""Patches torch, so that the tracker hears what the script does. The script's calls all go through."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, get_worker_info

from .. import torch_internals
from ..torch_internals import LoaderIterator
from . import (
    batches,
    caught,
    kept_iterators,
    libraries,
    model_batch,
    no_optimizer,
    options,
    ranks,
    repeats,
    switches,
    tokens,
)
from .feed import Feed
from .loaders import Loaders, UnwatchedLoader
from .no_optimizer import NoOptimizer
from .passes import Pass
from .shield import before_compiling, for_each_subclass, leave_uncompiled, replace, shielded
from .tracker import Tracker
from .updates import Updates

_PASS = "_orchestrate_pass"


def install(
    forced: Mapping[str, Any], origin: float, saving_seconds: Callable[[], float], kind: str | None = None
) -> Tracker:
    """Starts measuring, with the `forced` options on the training loader and times counted from `origin`."""
    tracker = Tracker(Loaders(forced), origin, saving_seconds)
    loop = no_optimizer.install(tracker, kind)
    libraries.install(tracker, loop)
    inherited = []

    def start_afresh() -> None:
        """A child has none of the parent's threads, and may not free its CUDA events."""
        inherited.append(dict(vars(tracker)))
        forced_switches = tracker.switches.forced
        Tracker.__init__(tracker, tracker.loaders, origin, saving_seconds)
        tracker.switches.forced = forced_switches

    os.register_at_fork(after_in_child=start_afresh)
    capture = _watch_cuda_graphs(tracker)
    _watch_loaders(tracker, loop)
    _watch_backward(tracker, capture, loop)
    _watch_optimizers(tracker, capture, loop)
    _watch_first_forward(tracker)
    _watch_eval_mode(tracker)
    _watch_failure(tracker)
    ranks.watch_data_parallel()
    caught.watch(lambda: tracker.caught)
    repeats.watch()
    model_batch.watch_trainer()
    switches.install(lambda: tracker.switches)
    tokens.watch_embeddings()
    return tracker


def _is_the_scripts(loader: Any) -> bool:
    return get_worker_info() is None and not isinstance(loader, UnwatchedLoader)


def _watch_loaders(tracker: Tracker, loop: NoOptimizer) -> None:
    construct = DataLoader.__init__
    fetch, next_index = LoaderIterator.__next__, getattr(LoaderIterator, torch_internals.DRAWS_INDICES)
    legal_arguments, built = shielded(options.legal_arguments), shielded(tracker.loaders.built)
    pass_starts, pass_started = shielded(tracker.pass_starts), shielded(Feed.pass_started)
    fetched, batch_asked_for = shielded(Feed.fetched), shielded(loop.fetch_starts)
    pass_ends, ask = shielded(Feed.pass_ends), shielded(Pass.ask)
    # An iterator asks for its first indices while it is being built or reset, before it is returned.
    starting: dict[int, Pass | None] = {}

    @shielded
    def fetch_starts(source: Pass, iterator: Any) -> Any:
        return tracker.feed.fetch_starts(source, torch_internals.ready_batches(iterator))

    @shielded
    def checks_instead(source: Pass, iterator: Any) -> Any:
        return tracker.checks and tracker.checks.instead(source, iterator)

    @replace(DataLoader, "__init__")
    def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
        legal = legal_arguments(args, kwargs) if tracker.loaders.mends_arguments else None
        construct(self, *args, **(kwargs if legal is None else legal))
        if _is_the_scripts(self):
            built(self)

    def start_pass_in(owner: Any, method: str) -> None:
        original = getattr(owner, method)

        @replace(owner, method)
        def _iterate(self: Any) -> Any:
            if id(self) in starting:
                return original(self)
            source = starting[id(self)] = pass_starts(self) if _is_the_scripts(self) else None
            try:
                iterator = original(self)
            finally:
                starting.pop(id(self), None)
            if source is not None:
                pass_started(tracker.feed, source)
            return iterator

    def start_passes_in(owner: Any) -> None:
        start_pass_in(owner, "__iter__")
        # A loader that keeps one iterator for all epochs, as Ultralytics' does, may call only this.
        start_pass_in(owner, torch_internals.MAKES_ITERATOR)

    def watch_subclass(subclass: Any) -> None:
        kept_iterators.watch(subclass, tracker, lambda iterator: vars(iterator).get(_PASS))
        # One with iterators of its own, as torchdata's, may call none of DataLoader's methods.
        if torch_internals.MAKES_ITERATOR not in vars(subclass):
            return
        start_passes_in(subclass)
        construct_subclass = subclass.__init__

        @replace(subclass, "__init__")
        def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
            legal = legal_arguments((), kwargs) if "num_workers" in kwargs else None
            construct_subclass(self, *args, **(kwargs if legal is None else legal))
            if _is_the_scripts(self):
                built(self)

    start_passes_in(DataLoader)
    for_each_subclass(DataLoader, watch_subclass)

    def attach_in(method: str) -> None:
        original = getattr(LoaderIterator, method)

        @replace(LoaderIterator, method)
        def _attach(self: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            vars(self)[_PASS] = starting.get(id(loader))
            original(self, loader, *args, **kwargs)

    for method in torch_internals.STARTS_PASS:
        attach_in(method)

    @replace(LoaderIterator, torch_internals.DRAWS_INDICES)
    def _next_index(self: Any) -> Any:
        source = vars(self).get(_PASS)
        indices = source.first_draws.popleft() if source and source.first_draws else next_index(self)
        return indices if source is None or (chosen := ask(source, indices)) is None else chosen

    @replace(LoaderIterator, "__next__")
    def _fetch(self: Any) -> Any:
        source = vars(self).get(_PASS)
        if source is None:
            return fetch(self)
        if loop.is_needed:
            batch_asked_for(source)
        if tracker.checks and (answer := checks_instead(source, self)):
            return answer()
        if tracker.driver and tracker.driver.supplies(source, self):
            return tracker.driver.next_batch(source)
        if source.restart_on is not None:
            if source.restarted is None:
                torch_internals.stop_workers(self)
                source.restarted = DataLoader.__iter__(source.restart_on)
            return next(source.restarted)
        start = fetch_starts(source, self)
        try:
            batch = fetch(self)
        except StopIteration:
            pass_ends(tracker.feed, source, start)
            raise
        fetched(tracker.feed, source, batch, start)
        return batch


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
            if called and called[0]() is module:
                tracker.facts.model_batch.shapes = [it.shape for it in batches.arrays(inputs, []) if it.shape]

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


def _watch_failure(tracker: Tracker) -> None:
    report = sys.excepthook

    @shielded
    def finish(error: BaseException) -> None:
        tracker.caught.forget()
        if tracker.driver:
            tracker.driver.failed(error)
        if tracker.checks:
            tracker.checks.failed()
        tracker.reporter.finish(failed=True)

    def excepthook(*exception: Any) -> None:
        finish(exception[1])
        report(*exception)

    sys.excepthook = excepthook
