"""Follows the libraries' caches, which the parent names, to wherever a wrapper or the script moves them."""

from __future__ import annotations

import os
import posix

from ..hooks import when_imported
from .patching import disguise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


class Caches:
    def __init__(self, table: list[list[list[str]]], names: list[str]) -> None:
        """Each cache is a list of variables, each with a path below it. The first that is set counts."""
        self._table = table
        self._names = ["/" + name for name in names]
        self._folders: set[str] = set()
        self._list = ""

    def hold(self, path: str) -> bool:
        """Whether a resolved path lies in a library's cache."""
        return any(name in path for name in self._names) or any(
            (path + "/").startswith(folder + "/") for folder in self._folders
        )

    def announce_in(self, path: str) -> None:
        """Lists the caches' folders in a file, now and whenever one moves."""
        self._list = path
        self._add_all(os.environ)
        variables = {variable for cache in self._table for variable, _ in cache}
        set_variable = os.putenv

        def putenv(name: Any, value: Any) -> None:
            set_variable(name, value)
            if os.fsdecode(name) in variables:
                self._add_all({**os.environ, os.fsdecode(name): os.fsdecode(value)})

        os.putenv = disguise(putenv, set_variable)
        when_imported("torch.hub", self._follow_hub)

    def _follow_hub(self, hub: Any) -> None:
        move = hub.set_dir

        def set_dir(d: Any) -> None:
            move(d)
            self._add(os.fsdecode(d))

        hub.set_dir = disguise(set_dir, move)

    def _add_all(self, variables: Mapping[str, str]) -> None:
        for cache in self._table:
            places = [os.path.join(variables[name], below) for name, below in cache if variables.get(name)]
            if places:
                self._add(places[0])

    def _add(self, folder: str) -> None:
        folder = os.path.realpath(os.path.expanduser(folder))
        try:
            # A variable that points at the project, or above it, must not waive the protection.
            if folder in self._folders or os.path.commonpath([os.getcwd(), folder]) == folder:
                return
            self._folders.add(folder)
            descriptor = posix.open(self._list, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                posix.write(descriptor, os.fsencode(folder + "\n"))
            finally:
                posix.close(descriptor)
        except OSError:
            pass  # The script has removed its working or scratch folder. The cache fills again next time.
