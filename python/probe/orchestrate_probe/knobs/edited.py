"""Shows a trial's Python the edited copies in place of the user's files, where no mount can."""

from __future__ import annotations

import builtins
import io
import os
import subprocess
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from typing import Any

_RUN_SCRIPT = "import sys; from orchestrate_probe.knobs.edited import run_script; run_script(sys.argv[1:])"


def install(copies: Mapping[str, str]) -> None:
    """`copies` has the path of each copy, by the real path of the user's file."""
    open_file, open_code, get_code = io.open, io.open_code, SourceFileLoader.get_code
    names = {os.path.basename(path) for path in copies}

    def copy_of(file: Any) -> str | None:
        if not isinstance(file, (str, os.PathLike)):
            return None
        # Resolving every path would slow down a dataset of many files.
        may_be = os.path.basename(file) in names or str(file).endswith((".py", ".yaml", ".yml", ".json"))
        return copies.get(os.path.realpath(file)) if may_be else None

    def _open(file: Any, *args: Any, **kwargs: Any) -> Any:
        return open_file(copy_of(file) or file, *args, **kwargs)

    def _get_code(self: SourceFileLoader, fullname: str) -> Any:
        if (copy := copy_of(self.path)) is None:
            return get_code(self, fullname)
        with open_code(copy) as file:
            return self.source_to_code(file.read(), self.path)

    builtins.open = io.open = _open
    io.open_code = lambda path: open_code(copy_of(path) or path)
    SourceFileLoader.get_code = _get_code  # type: ignore[method-assign, assignment]
    # The interpreter is about to read its script, and does that with none of the above.
    is_starting = "orchestrate_probe.forkserver" not in sys.modules
    if is_starting and copy_of(sys.argv[0]):
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        os.execv(sys.executable, [sys.executable, *flags, "-c", _RUN_SCRIPT, *sys.argv])


def run_script(argv: list[str]) -> None:
    """Runs a script as `python` would, but reads it through `open`."""
    sys.argv, path = argv, os.path.abspath(argv[0])
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    main = vars(sys.modules["__main__"])
    main.update(__file__=path, __loader__=SourceFileLoader("__main__", path), __cached__=None)
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, main)
