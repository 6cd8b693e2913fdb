"""Points the programs that a script starts at the files and folders that it has made.

Those exist only in the overlay, so `cp train.py out/` would otherwise fail. This does not guard the program.
"""

from __future__ import annotations

import os

from ...hooks import when_imported
from ..patching import disguise, like_builtin
from . import overlay
from .libraries import reads
from .view import ANYTHING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .overlay import Overlay

_SHELL_WORD = r"(?<![^\s<>=])[\w@%+,./-]+(?![^\s;&|)])"


def patch() -> None:
    run = os.system

    def system(command: Any) -> int:
        files = overlay.active
        return run(_in_shell_line(files, command) if files and files.table[ANYTHING] else command)

    os.system = like_builtin(system, run, "os")
    when_imported("subprocess", _patch_subprocess)


def _patch_subprocess(subprocess: Any) -> None:
    start = subprocess.Popen.__init__

    def __init__(self: Any, args: Any, *more: Any, **keys: Any) -> None:
        files = overlay.active
        if files is not None and files.table[ANYTHING]:
            folder = os.fsdecode(keys.get("cwd") or "")
            if folder:
                keys["cwd"] = reads(files, folder)
            if isinstance(args, (list, tuple)):
                args = [_in_argument(files, argument, folder) for argument in args]
            elif keys.get("shell"):
                args = _in_shell_line(files, args, folder)
        start(self, args, *more, **keys)

    subprocess.Popen.__init__ = disguise(__init__, start)


def _in_shell_line(files: Overlay, line: Any, folder: str = "") -> Any:
    import re
    import shlex

    def word(match: re.Match[str]) -> str:
        path = _in_overlay(files, match[0], folder)
        return match[0] if path is None else shlex.quote(path)

    return re.sub(_SHELL_WORD, word, line) if isinstance(line, str) else line


def _in_argument(files: Overlay, argument: Any, folder: str) -> Any:
    if not isinstance(argument, (str, os.PathLike)):
        return argument
    text = os.fsdecode(argument)
    option, equals, value = text.partition("=") if text.startswith("-") else ("", "", text)
    path = _in_overlay(files, value, folder)
    return argument if path is None else option + equals + path


def _in_overlay(files: Overlay, word: str, folder: str) -> str | None:
    # A bare word may be anything: `git log` does not mean the script's new folder `log`.
    if "/" not in word and "." not in word:
        return None
    try:
        node = files.find(os.path.join(folder, word))
    except (OSError, ValueError):
        return None
    in_new_folder = node.stat is None and node.parent is not None and node.parent.real is None
    if in_new_folder and "/" in word:
        return files.files + node.path
    if node.stat is not None and node.actual != (node.path or "/"):
        return node.actual + "/" * word.endswith("/")
    return None
