"""Understands the arguments that a command gives to the interpreter."""

from __future__ import annotations

import os
from typing import NamedTuple


class CannotFork(Exception):
    """Forking would be unsafe, would change the job or would save nothing. The text says why."""


class Command(NamedTuple):
    """`python [-u] [-B] (script | -m module) arguments...`"""

    flags: str
    target: str
    is_module: bool
    arguments: list[str]

    @property
    def search_path(self) -> list[str]:
        """What Python puts first on `sys.path` for this command."""
        if os.environ.get("PYTHONSAFEPATH"):
            return []
        return [os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.target))]


def parse(argv: list[str]) -> Command:
    flags = ""
    for at, argument in enumerate(argv):
        rest = argv[at + 1 :]
        if not argument.startswith("-"):
            return Command(flags, argument, False, rest)
        letters, is_module, module = argument[1:].partition("m")
        if letters.strip("uB") or argument == "-":
            raise CannotFork(f"the interpreter's option {argument} needs a fresh start")
        flags += letters
        if module:
            return Command(flags, module, True, rest)
        if is_module and rest:
            return Command(flags, rest[0], True, rest[1:])
    raise CannotFork("the command names no script")
