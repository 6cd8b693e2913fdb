"""Points `tempfile` at the trial's own temporary folder, which is real and goes with the trial.

The system's temporary folder cannot be exempt as a whole: projects and outputs live there too.
"""

from __future__ import annotations

import os

from ...hooks import when_imported
from ..patching import disguise
from . import overlay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def patch() -> None:
    when_imported("tempfile", _patch_tempfile)


def _patch_tempfile(tempfile: Any) -> None:
    make_file, make_folder = tempfile._mkstemp_inner, tempfile.mkdtemp

    def place(folder: Any, *others: Any) -> Any:
        if overlay.active is None or (folder is not None and os.fsdecode(folder) != tempfile.gettempdir()):
            return folder
        own = overlay.active.temporary
        return os.fsencode(own) if bytes in map(type, (folder, *others)) else own

    def _mkstemp_inner(folder: Any, *args: Any, **keys: Any) -> Any:
        return make_file(place(folder), *args, **keys)

    def mkdtemp(suffix: Any = None, prefix: Any = None, dir: Any = None) -> Any:
        return make_folder(suffix, prefix, place(dir, suffix, prefix))

    tempfile._mkstemp_inner = _mkstemp_inner
    tempfile.mkdtemp = disguise(mkdtemp, make_folder)
