"""Stands in for the result of `os.scandir` on a folder that the trial has changed."""

from __future__ import annotations

import os
from stat import S_ISDIR, S_ISLNK, S_ISREG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Entry:
    """An `os.DirEntry` that asks the patched `os.stat`."""

    def __init__(self, folder: Any, name: Any) -> None:
        self._dir_fd = folder if isinstance(folder, int) else None
        self.name = name
        self.path = name if isinstance(folder, int) else os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    # shutil and fsspec ask `isinstance(entry, os.DirEntry)`, and that class cannot be subclassed.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, dir_fd=self._dir_fd, follow_symlinks=follow_symlinks)

    def _mode(self, follow_symlinks: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow_symlinks).st_mode
        except FileNotFoundError:
            return 0

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False


class Listing:
    def __init__(self, folder: Any, names: list[Any]) -> None:
        self._folder = folder
        self._names = iter(names)

    def __iter__(self) -> Listing:
        return self

    def __next__(self) -> Entry:
        return Entry(self._folder, next(self._names))

    def __enter__(self) -> Listing:
        return self

    def __exit__(self, *_failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._names = iter(())
