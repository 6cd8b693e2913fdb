"""What a speed-up has to say about itself, and the list of them all."""

from __future__ import annotations

import ast
import importlib
import pkgutil
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from . import edits, switches
from .edits import Edit
from .job import Job

LOADER = "DataLoader"


class Switch:
    name: str
    # Those of round 0 are tried alone, and then together. Each later one is tried on top of those chosen.
    round = 0
    # Its turns train on one batch ("replay"), on real ones ("loader"), or count their start too ("epochs").
    turns = "replay"
    # "unchanged", or other: arithmetic ("rounds"), random numbers too ("redraws"), batches ("regroups").
    maths = "rounds"
    needs_workers = pays_per_shape = False
    # The argument that turns it on, as `name=value`, for each class that has one.
    options: Mapping[str, str] = MappingProxyType({})

    def __init__(self, job: Job) -> None:
        self.job = job

    def applies(self) -> bool:
        """Whether a job like this one could gain from it."""
        raise NotImplementedError

    def is_on(self) -> bool:
        """Whether the script already has it."""
        return False

    def turn(self, on: bool) -> None:
        """Called between two steps, or from the start once for each model and optimizer that is found."""

    def set_up_loader(self, loader: Any) -> None:
        """Changes a copy of the training loader."""
        if LOADER in self.options:
            vars(loader).update([parsed(self.options[LOADER])])

    def own_edits(self) -> list[Edit]:
        """Where no framework has an option for it."""
        return [edits.argument(self.options[LOADER], LOADER, self.job.loader_place)]

    def edits(self) -> list[Edit]:
        option = self.job.frameworks.edit(self.options)
        return [option] if option else self.own_edits()


def parsed(code: str) -> tuple[str, Any]:
    name, _, value = code.partition("=")
    return name, ast.literal_eval(value)


def all_switches(job: Job) -> list[Switch]:
    for module in pkgutil.iter_modules(switches.__path__):
        importlib.import_module(f"{switches.__name__}.{module.name}")
    return sorted((kind(job) for kind in Switch.__subclasses__()), key=lambda it: (it.round, it.name))
