"""Knows the script's loaders, and gives the trial's settings to those that train and to no others."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from torch.utils.data import DataLoader

from . import guess, options

# A model is warmed up, or asked a question, with no more samples than this.
_WARM_UP_SAMPLES = 32


class UnwatchedLoader(DataLoader):
    """A loader of the probe's own."""


class Role:
    """What a loader is for. A framework's rebuilt copy shares the role of the original."""

    def __init__(self, own: dict[str, Any], score: int, site: object) -> None:
        self.own = own
        self.score = score
        self.site = site
        # An optimizer has stepped on its batches.
        self.proven = False
        self.read_without_training = False
        self.reads_for_all_ranks = False
        # It feeds an inference job, and is treated as a training loader is.
        self.infers = False
        self.passed_over = False
        # Its workers outlast an epoch, whatever its options say.
        self.keeps_iterator = False
        # The job itself allows it no more.
        self.most_workers: int | None = None
        # If a library built it: a pattern for the script's call that takes `batch_size`.
        self.library_call: str | None = None


class Loaders:
    """All the loaders of this process."""

    # Off where an edit gives the workers, as that has to be legal by itself.
    mends_arguments = True

    def __init__(self, forced: Mapping[str, Any]) -> None:
        self.forced = forced
        # Whether a loader that is built or read just now feeds an inference job.
        self.job_infers: Callable[[], bool | None] = bool
        # Each is called with every loader that the script builds.
        self.listeners: list[Callable[[Any], None]] = []
        # A framework's limit for all loaders.
        self.most_workers: int | None = None
        self._roles: weakref.WeakKeyDictionary[Any, Role] = weakref.WeakKeyDictionary()
        self._training_sites: set[object] = set()

    @property
    def any_proven(self) -> bool:
        return bool(self._training_sites)

    def is_set(self, loader: Any) -> bool:
        """Whether the loader has the trial's options."""
        return "_orchestrate_own" in vars(loader)

    def any_set(self) -> bool:
        return any(map(self.is_set, self._roles))

    def not_for_training(self) -> list[Any]:
        return [loader for loader, role in self._roles.items() if not self._trains(role)]

    def built(self, loader: Any) -> None:
        """Takes in a new loader, and sets it up before the script can ask for its length."""
        role = self.role(loader)
        role.infers = self._infers(loader, role)
        for listener in self.listeners:
            listener(loader)
        rivals = [(other, its) for other, its in self._roles.items() if its is not role]
        first = not any(its.score == 0 for _, its in rivals)
        trains = self._trains(role) and (role.score != 0 or role.proven or role.infers or first)
        self.configure(loader, trains)
        if role.score > 0:
            for other, its in rivals:
                if not self._trains(its):
                    self.configure(other, False)
        if trains and (complaint := _complaint_if_empty(loader)):
            if role.score >= guess.CONFIDENT:
                _give_up(complaint)
            # The script may fail on a length of 0 before it shows what the loader is for.
            atexit.register(lambda: self.any_proven or _give_up(complaint))

    def starting(self, loader: Any, evaluating: bool) -> bool:
        """Sets a loader up for a pass, and says whether that pass looks like training."""
        role = self.role(loader)
        role.infers = self._infers(loader, role)
        sure = role.proven or role.score >= guess.CONFIDENT
        trains = role.infers or (self._trains(role) and not evaluating)
        self.configure(loader, sure or trains)
        if trains and (complaint := _complaint_if_empty(loader)):
            if sure or not self.any_proven:
                _give_up(complaint)
            self.configure(loader, False)
            return False
        return trains

    def gave_nothing(self, loader: Any) -> None:
        """A training pass ended with no batch, which only now shows for a streamed dataset."""
        if options.drops_last(loader) and not self.any_proven:
            _give_up(_complaint(loader))

    def prove(self, role: Role) -> None:
        role.proven = True
        self._training_sites.add(role.site)

    def correct(self, loader: Any, batch_size: int | None = None, most_workers: int | None = None) -> None:
        """For a library's loader: the batch that the script asked for, and the library's limit."""
        role = self.role(loader)
        role.own = {**role.own, "batch_size": batch_size or role.own["batch_size"]}
        role.most_workers = most_workers
        vars(loader)["_orchestrate_own"] = role.own
        self.configure(loader, True)

    def pass_over(self, loader: Any) -> None:
        """Leaves a library's loader with its own options."""
        role = self.role(loader)
        role.score, role.infers, role.passed_over = -guess.CONFIDENT, False, True
        self.configure(loader, False)

    def stop_inferring(self) -> None:
        inferring = [(loader, role) for loader, role in self._roles.items() if role.infers]
        for _, role in inferring:
            role.infers = role.proven = False
            self._training_sites.clear()
        for loader, role in inferring:
            self.configure(loader, self._trains(role))

    def configure(self, loader: Any, trains: bool) -> bool:
        """Gives a loader the trial's options or its own, and says whether that changed it."""
        role = self._roles[loader]
        if not trains and not self.is_set(loader):
            return False
        # Kept on the loader, so that a copy or a pickle of it still knows them.
        own = vars(loader).setdefault("_orchestrate_own", options.read(loader))
        if trains:
            return options.write(loader, options.merged(own, self.forced, role.most_workers))
        del vars(loader)["_orchestrate_own"]
        return options.write(loader, role.own)

    def role(self, loader: Any) -> Role:
        role = self._roles.get(loader)
        if role is None:
            role = self._roles[loader] = self._first_impression(loader)
        return role

    def _first_impression(self, loader: Any) -> Role:
        stack = guess.callers(loader)
        for caller in stack:
            if not caller.in_framework:
                break
            original = caller.variables.get("dataloader")
            if isinstance(original, DataLoader):
                # accelerate's loaders are shells around a plain one.
                role = self._roles.get(vars(original).get("base_dataloader", original))
                if role is not None:
                    builder = type(stack[0].variables.get("self"))
                    role.reads_for_all_ranks = builder.__name__ == "DataLoaderDispatcher"
                    if self.is_set(original):
                        vars(loader)["_orchestrate_own"] = role.own
                    return role
        score = guess.score(loader, stack)
        site = (score, *((caller.code, caller.instruction) for caller in stack))
        role = Role(vars(loader).get("_orchestrate_own") or options.read(loader), score, site)
        # A loader that is built afresh for each epoch need not prove itself again.
        role.proven = site in self._training_sites and score != 0
        role.most_workers = self.most_workers
        return role

    def _infers(self, loader: Any, role: Role) -> bool:
        is_job = is_more_than_a_warm_up(options.length(loader.dataset))
        return is_job and not role.passed_over and bool(self.job_infers())

    def _trains(self, role: Role) -> bool:
        if role.proven or role.infers or role.score >= guess.CONFIDENT:
            return True
        if role.score < 0 or (role.read_without_training and self.any_proven):
            return False
        if role.score > 0 or role.site in self._training_sites:
            return True
        return not self.any_proven and not any(other.score > 0 for other in self._roles.values())


def is_more_than_a_warm_up(samples: int | None) -> bool:
    return samples is None or samples > _WARM_UP_SAMPLES


def _complaint_if_empty(loader: Any) -> str | None:
    empty = options.drops_last(loader) and options.epoch_batches(loader) == 0
    return _complaint(loader) if empty else None


def _complaint(loader: Any) -> str:
    samples = options.rank_samples(loader)
    size = "" if samples is None else f" ({samples} samples)"
    return f"orchestrate: the batch ({options.read(loader)['batch_size']}) is larger than the dataset{size}"


def _give_up(complaint: str) -> NoReturn:
    """Ends the trial where it stands: no handler of the script may run, or catch it."""
    os.write(2, f"\n{complaint}\n".encode())
    if sys.__stdout__ is not None and not sys.__stdout__.closed:
        sys.__stdout__.flush()
    os._exit(1)
