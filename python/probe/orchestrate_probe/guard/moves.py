"""Renames and links by copying, where only the kernel's overlays are in the way.

An overlay in a user namespace cannot rename a real folder, and two overlays count as two file systems even on
one disk. `mv` copies in that case, but `os.rename` would fail where the real run succeeds.
"""

from __future__ import annotations

import errno
import os

from .patching import like_builtin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .patching import Function


def patch() -> None:
    for name, by_copy in (("rename", _move), ("replace", _move), ("link", _link)):
        setattr(os, name, _or_else(getattr(os, name), by_copy))


def _or_else(original: Function, by_copy: Callable[[Function, str, str], None]) -> Any:
    def call(src: Any, dst: Any, **keys: Any) -> None:
        try:
            original(src, dst, **keys)
        except OSError as failure:
            if failure.errno != errno.EXDEV or keys.get("src_dir_fd") or keys.get("dst_dir_fd"):
                raise
            by_copy(original, os.fsdecode(src), os.fsdecode(dst))

    replacement = like_builtin(call, original, "os")
    for able in (os.supports_dir_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(replacement)
    return replacement


def _link(original: Function, source: str, target: str) -> None:
    """Does to a copy beside the target what could not be done to the source."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(target))) as folder:
        if _is_folder(source):
            shutil.copytree(source, folder + "/copy", symlinks=True)
        else:
            shutil.copy2(source, folder + "/copy", follow_symlinks=False)
        original(folder + "/copy", target)


def _move(original: Function, source: str, target: str) -> None:
    import shutil

    _link(original, source, target)
    if _is_folder(source):
        shutil.rmtree(source)
    else:
        os.unlink(source)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
