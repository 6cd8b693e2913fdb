"""Routes `open` and the file functions of `os` through the overlay.

pathlib, shutil, glob, numpy and the rest are built on these. A read goes to the real disk first, and turns
to the view only if it fails or meets an inode that the trial has changed.
"""

from __future__ import annotations

import errno
import io
import os
import posix
import sys
from abc import ABCMeta
from stat import S_ISREG

from ..patching import like_builtin, rebind
from . import disk, overlay
from .listing import Listing
from .view import ANY_REAL, ANYTHING, Node, error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..patching import Function
    from .overlay import Overlay

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_UNNAMED = getattr(os, "O_TMPFILE", -1)
_real_open, _RealFileIO = io.open, io.FileIO


def patch() -> None:
    wrappers: dict[str, Function] = {
        "open": _os_open,
        "stat": _stat,
        "lstat": _lstat,
        "getcwd": _getcwd,
        "getcwdb": lambda: os.fsencode(_getcwd()),
    }
    for name, diverted in _DIVERTED.items():
        if hasattr(posix, name):
            wrappers[name] = _when_active(getattr(posix, name), diverted)
    replacements: dict[int, Any] = {id(_real_open): like_builtin(_open, _real_open, "io")}
    for name, wrapper in wrappers.items():
        original = getattr(os, name)
        replacements[id(original)] = replacement = like_builtin(wrapper, original, "os")
        for able in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if original in able:
                able.add(replacement)
    unpatched = ("posix", "_io", __name__.partition(".")[0])
    rebind(replacements, [name for name in list(sys.modules) if name.partition(".")[0] not in unpatched])
    _rebind_classes(replacements)
    vars(io)["FileIO"] = FileIO


def _rebind_classes(replacements: dict[int, Any]) -> None:
    """In some versions of Python, classes in pathlib and glob hold these functions."""
    for module in ("pathlib", "glob"):
        for holder in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
            if isinstance(holder, type):
                for name, value in list(vars(holder).items()):
                    if (key := id(getattr(value, "__func__", value))) in replacements:
                        setattr(holder, name, replacements[key])


def _when_active(original: Function, diverted: Function) -> Function:
    def call(*args: Any, **keys: Any) -> Any:
        files = overlay.active
        if files is None:
            return original(*args, **keys)
        try:
            return diverted(files, original, *args, **keys)
        except OSError as failure:
            raise _about(failure, args[0] if args else failure.filename) from None

    return call


def _about(failure: OSError, path: Any) -> OSError:
    """Makes an error name the script's path, not the overlay's."""
    failure.filename = os.fspath(path) if isinstance(path, os.PathLike) else path
    return failure


def _find(files: Overlay, path: Any, dir_fd: int | None = None, follow: bool = True) -> Node:
    if isinstance(path, int):
        return files.find(posix.readlink(f"/proc/self/fd/{path}"))
    return files.find(os.fsdecode(path), dir_fd, follow)


def _existing(files: Overlay, path: Any, dir_fd: int | None = None, follow: bool = True) -> Node:
    node = _find(files, path, dir_fd, follow)
    if node.stat is None:
        raise error(errno.ENOENT)
    return node


# Opening and looking up: the paths that a loader takes thousands of times a second.


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    return _real_open(file, mode, buffering, encoding, errors, newline, closefd, opener or _opener)


def _opener(path: Any, flags: int) -> int:
    return _os_open(path, flags, 0o666)


class _FileIOMeta(ABCMeta):
    """Keeps `isinstance(file.raw, io.FileIO)` true of the files that `open` returns."""

    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(_RealFileIO if cls is FileIO else cls, instance)


class FileIO(io.FileIO, metaclass=_FileIOMeta):
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)


def _os_open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    files = overlay.active
    if files is None:
        return posix.open(path, flags, mode, dir_fd=dir_fd)
    if not flags & _WRITES:
        try:
            fd = posix.open(path, flags, mode, dir_fd=dir_fd)
        except OSError:
            if not files.table[ANYTHING]:
                raise
        else:
            if not (files.table[ANY_REAL] and files.may_have_changed(posix.fstat(fd))):
                return fd
            posix.close(fd)
    try:
        return posix.open(_place_to_open(files, path, flags, dir_fd), flags, mode)
    except OSError as failure:
        raise _about(failure, path) from None


def _place_to_open(files: Overlay, path: Any, flags: int, dir_fd: int | None) -> str:
    exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    find = files.find if flags & _WRITES else files.find_to_read
    node = find(os.fsdecode(path), dir_fd, follow=not (exclusive or flags & os.O_NOFOLLOW))
    if node.stat is None:
        if not flags & os.O_CREAT:
            raise error(errno.ENOENT)
    elif exclusive:
        raise error(errno.EEXIST)
    elif node.is_link and flags & _WRITES:
        raise error(errno.ELOOP)
    elif flags & _UNNAMED == _UNNAMED or not flags & _WRITES & ~os.O_CREAT:
        return node.actual
    return files.writable(node, keep_content=not flags & os.O_TRUNC)


def _stat(path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
    files = overlay.active
    try:
        stat = posix.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)
    except OSError:
        if files is None or isinstance(path, int) or not files.table[ANYTHING]:
            raise
    else:
        if files is None or not files.table[ANY_REAL] or not files.may_have_changed(stat):
            return stat
        if isinstance(path, int):
            return stat
    try:
        node = files.find_to_read(os.fsdecode(path), dir_fd, follow_symlinks)
        if node.stat is None:
            raise error(errno.ENOENT)
        return posix.stat(node.actual, follow_symlinks=follow_symlinks)
    except OSError as failure:
        raise _about(failure, path) from None


def _lstat(path: Any, *, dir_fd: int | None = None) -> os.stat_result:
    return _stat(path, dir_fd=dir_fd, follow_symlinks=False)


def _getcwd() -> str:
    return posix.getcwd() if overlay.active is None else overlay.active.shown(posix.getcwd())


# The rest are called only while the guard is on, with the overlay and the function that they replace.


def _read(files: Overlay, original: Function, path: Any = None, *args: Any, **keys: Any) -> Any:
    if files.table[ANYTHING] and path is not None and not isinstance(path, int):
        path = _existing(files, path, keys.pop("dir_fd", None), keys.get("follow_symlinks", True)).actual
    return original(path, *args, **keys)


def _access(files: Overlay, original: Function, path: Any, mode: int, **keys: Any) -> Any:
    try:
        return _read(files, original, path, mode, **keys)
    except OSError:
        return False


def _readlink(files: Overlay, original: Function, path: Any, *, dir_fd: int | None = None) -> Any:
    return _typed_like(path, original(_existing(files, path, dir_fd, follow=False).actual))


def _typed_like(path: Any, name: str) -> Any:
    as_bytes = not isinstance(path, int) and isinstance(os.fspath(path), bytes)
    return os.fsencode(name) if as_bytes else name


def _listdir(files: Overlay, original: Function, path: Any = None) -> Any:
    path = "." if path is None else path
    names = files.names(_existing(files, path))
    return names if isinstance(path, str) else [_typed_like(path, name) for name in names]


def _scandir(files: Overlay, original: Function, path: Any = None) -> Any:
    path = "." if path is None else path
    folder = _existing(files, path)
    if files.lists_as_it_is(folder) and _leads_to(path, folder):
        return original(path)
    return Listing(path, [_typed_like(path, name) for name in files.names(folder)])


def _leads_to(path: Any, node: Node) -> bool:
    """Whether the kernel too takes `path` to `node`."""
    try:
        return node.stat is not None and os.path.samestat(posix.stat(path), node.stat)
    except OSError:
        return False


def _create(
    files: Overlay, original: Function, path: Any, *args: Any, dir_fd: int | None = None, **keys: Any
) -> None:
    original(files.place_new(_find(files, path, dir_fd, follow=False)), *args, **keys)


def _symlink(
    files: Overlay,
    original: Function,
    src: Any,
    dst: Any,
    target_is_directory: bool = False,
    *,
    dir_fd: int | None = None,
) -> None:
    original(src, files.place_new(_find(files, dst, dir_fd, follow=False)))


def _link(
    files: Overlay,
    original: Function,
    src: Any,
    dst: Any,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    source = _existing(files, src, src_dir_fd, follow_symlinks)
    target = _find(files, dst, dst_dir_fd, follow=False)
    if source.is_folder:
        raise error(errno.EPERM)
    place = files.place_new(target)
    if files.is_exempt(source) and files.is_exempt(target):
        original(source.actual, place, follow_symlinks=follow_symlinks)
        return
    # A write through a link to a real file would reach that file, so it is copied.
    disk.copy_tree(source.actual, place, share=source.actual == files.files + source.path)


def _remove(files: Overlay, original: Function, path: Any, *, dir_fd: int | None = None) -> None:
    files.remove(_find(files, path, dir_fd, follow=False), folder=original is posix.rmdir)


def _rename(
    files: Overlay,
    original: Function,
    src: Any,
    dst: Any,
    *,
    src_dir_fd: int | None = None,
    dst_dir_fd: int | None = None,
) -> None:
    files.rename(_find(files, src, src_dir_fd, follow=False), _find(files, dst, dst_dir_fd, follow=False))


def _truncate(files: Overlay, original: Function, path: Any, length: int) -> None:
    if not isinstance(path, int):  # A descriptor that can write has been diverted already.
        path = files.writable(_existing(files, path), keep_content=length > 0)
    original(path, length)


def _set_attribute(files: Overlay, original: Function, path: Any, *args: Any, **keys: Any) -> None:
    """chmod, chown, utime and the like."""
    if isinstance(path, int) and not _is_real(files, path):
        original(path, *args, **keys)
        return
    follow = keys.get("follow_symlinks", original is not posix.lchown)
    node = _existing(files, path, keys.pop("dir_fd", None), follow)
    if files.is_exempt(node) or (node.is_folder and node.real is None):
        original(node.actual, *args, **keys)
    elif not node.is_folder:  # A real folder has no copy to hold the change, which is dropped.
        original(files.own_copy(node), *args, **keys)


def _is_real(files: Overlay, fd: int) -> bool:
    """Whether a descriptor is open on a file or folder that the guard protects."""
    path = posix.readlink(f"/proc/self/fd/{fd}")
    stat = posix.fstat(fd)
    if not path.startswith("/") or files.shown(path) != path or stat.st_nlink == 0:
        return False
    node = files.find(path)
    return (S_ISREG(stat.st_mode) or node.is_folder) and not files.is_exempt(node)


def _set_by_descriptor(files: Overlay, original: Function, fd: int, *args: Any, **keys: Any) -> None:
    _set_attribute(files, posix.chmod if original is posix.fchmod else posix.chown, fd, *args, **keys)


_DIVERTED: dict[str, Function] = {
    **dict.fromkeys(("chdir", "statvfs", "pathconf", "getxattr", "listxattr"), _read),
    **dict.fromkeys(("chmod", "chown", "lchown", "utime", "setxattr", "removexattr"), _set_attribute),
    **dict.fromkeys(("fchmod", "fchown"), _set_by_descriptor),
    **dict.fromkeys(("remove", "unlink", "rmdir"), _remove),
    **dict.fromkeys(("rename", "replace"), _rename),
    **dict.fromkeys(("mkdir", "mkfifo", "mknod"), _create),
    "access": _access,
    "readlink": _readlink,
    "listdir": _listdir,
    "scandir": _scandir,
    "symlink": _symlink,
    "link": _link,
    "truncate": _truncate,
}
