"""Diverts a script's changes to files into the scratch folder, where the kernel has no overlay to give.

calls, libraries, commands, temporary    catch what the script does
overlay                                  makes its changes in the scratch folder
view                                     shows it the real files with those changes on top
"""

from __future__ import annotations

import os
from importlib.machinery import SourceFileLoader

from ...hooks import when_imported
from . import calls, commands, libraries, overlay, temporary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..caches import Caches


def patch() -> None:
    """The patches do nothing until `install`."""
    for part in (calls, libraries, commands, temporary):
        part.patch()


def install(scratch: str, run_dir: str, self_reporting: bool, caches: Caches, orders: dict[str, Any]) -> None:
    """A `self_reporting` program keeps its files to itself until it imports a training framework."""

    def start(_module: object = None) -> None:
        if overlay.active is None or overlay.active.given_scratch != scratch:
            folder = orders.get("temporary") or scratch + "/tmp"
            overlay.active = overlay.Overlay(scratch, run_dir, folder, caches, orders.get("writable"))

    if self_reporting:
        for framework in ("torch", "jax", "tensorflow"):
            when_imported(framework, start)
    else:
        start()
    if orders.get("writable"):
        SourceFileLoader.set_data = _save_bytecode  # type: ignore[method-assign]


def _save_bytecode(self: SourceFileLoader, path: str, data: Any, *, _mode: int = 0o666) -> None:
    """Landlock would refuse `import`'s own writes, and every trial would compile its libraries again."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(spare := f"{path}.{os.getpid()}", "wb") as file:
            file.write(data)
        os.replace(spare, path)
    except OSError:
        pass
