"""Copies, moves and removes on the real disk, past the patches. Callers answer for where."""

from __future__ import annotations

import errno
import os
import posix
from stat import S_IMODE, S_ISDIR, S_ISLNK

from .view import lstat


def spare_name(folder: str) -> str:
    return f"{folder}/.orchestrate-{os.urandom(6).hex()}"


def copy_file(source: str, target: str, content: bool = True) -> None:
    reader = posix.open(source, os.O_RDONLY)
    try:
        stat = posix.fstat(reader)
        writer = posix.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            while content and (block := posix.read(reader, 1 << 20)):
                while block:
                    block = block[posix.write(writer, block) :]
            posix.chmod(writer, S_IMODE(stat.st_mode))
            posix.utime(writer, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        finally:
            posix.close(writer)
    finally:
        posix.close(reader)


def copy_tree(source: str, target: str, share: bool = False) -> None:
    """Copies a file, link or folder. With `share`, files are hard links where they can be."""
    mode = posix.lstat(source).st_mode
    if S_ISLNK(mode):
        posix.symlink(posix.readlink(source), target)
    elif S_ISDIR(mode):
        posix.mkdir(target, S_IMODE(mode) | 0o700)
        for name in posix.listdir(source):
            copy_tree(f"{source}/{name}", f"{target}/{name}", share)
    elif not (share and _link(source, target)):
        copy_file(source, target)


def _link(source: str, target: str) -> bool:
    try:
        posix.link(source, target, follow_symlinks=False)
    except FileExistsError:
        raise
    except OSError:
        return False
    return True


def remove_tree(path: str) -> None:
    stat = lstat(path)
    if stat is not None and S_ISDIR(stat.st_mode):
        for name in posix.listdir(path):
            remove_tree(f"{path}/{name}")
        posix.rmdir(path)
    elif stat is not None:
        posix.unlink(path)


def move(source: str, target: str) -> None:
    """Renames, between file systems too. The target appears whole or not at all."""
    try:
        posix.rename(source, target)
    except OSError as failure:
        if failure.errno != errno.EXDEV:
            raise
        spare = spare_name(os.path.dirname(target))
        copy_tree(source, spare)
        posix.rename(spare, target)
        remove_tree(source)


def move_if_absent(source: str, target: str) -> None:
    """Renames, unless another process got there first. Either way the source is gone."""
    try:
        if not _link(source, target) and lstat(target) is None:
            move(source, target)
    except OSError as failure:
        if failure.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
    remove_tree(source)
