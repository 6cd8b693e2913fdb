"""Hears of each DataLoader that is built, each pass over it, and each batch that is fetched."""

from __future__ import annotations

from typing import Any

from torch.utils.data import DataLoader, get_worker_info

from ... import torch_internals
from ...torch_internals import LoaderIterator
from .. import kept_iterators, options
from ..feed import Feed
from ..loaders import UnwatchedLoader
from ..no_optimizer import NoOptimizer
from ..passes import Pass
from ..shield import for_each_subclass, replace, shielded
from ..tracker import Tracker

_PASS = "_orchestrate_pass"


def _is_the_scripts(loader: Any) -> bool:
    return get_worker_info() is None and not isinstance(loader, UnwatchedLoader)


def watch(tracker: Tracker, loop: NoOptimizer) -> None:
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
