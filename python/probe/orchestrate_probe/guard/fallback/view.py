"""Shows the files as a trial sees them: the real ones, with its own changes on top.

The state is on disk, so all the trial's processes share it. The parent lists the changes from it.
Under the scratch folder:

    files/PATH            the trial's version of PATH
    guard/gone/DIR/.-/N   the real DIR/N, and all below it, is hidden
    guard/changed         a table of flags, mapped into each process, that lets most reads skip all this

The guard calls `posix` where other code calls `os`, because only `os` is patched.
"""

from __future__ import annotations

import errno
import mmap
import os
import posix
from stat import S_ISDIR, S_ISLNK

# A link with this prefix stands for a real file that the trial has renamed, and spares it a copy.
MOVED = "/proc/self/root"
KERNEL_FOLDERS = ("/dev", "/proc", "/sys")

# The table: whether anything has changed, whether any real file has, then a flag per inode number's hash.
ANYTHING, ANY_REAL, _FIRST_INODE, _INODES = 0, 1, 2, 65521
_TABLE_SIZE = _FIRST_INODE + _INODES
# After the flags come some bytes that change whenever a path may have come to mean another folder.
_LAYOUT = slice(_TABLE_SIZE, _TABLE_SIZE + 8)
_MOST_LINKS = 40
_MOST_REMEMBERED = 50_000


def error(code: int, path: object = None) -> OSError:
    return OSError(code, os.strerror(code), path)


def lstat(path: str) -> os.stat_result | None:
    try:
        return posix.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def names_in(folder: str) -> list[str]:
    try:
        return posix.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def make_folders(path: str) -> None:
    """`os.makedirs`, on the real disk."""
    try:
        posix.mkdir(path)
    except FileExistsError:
        pass
    except FileNotFoundError:
        make_folders(os.path.dirname(path))
        make_folders(path)


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


class Node:
    """One name in the view, whether or not anything is there."""

    __slots__ = ("actual", "own", "parent", "path", "real", "stat")

    def __init__(self, path: str, parent: Node | None) -> None:
        self.path = path  # Absolute, with no links in it. The root is "".
        self.parent = parent
        self.actual = path or "/"  # Where the content is.
        self.stat: os.stat_result | None = None  # Of the content.
        self.real: os.stat_result | None = None  # Of the real entry, unless that is hidden.
        self.own: os.stat_result | None = None  # Of the entry under files/.

    @property
    def is_folder(self) -> bool:
        return self.stat is not None and S_ISDIR(self.stat.st_mode)

    @property
    def is_link(self) -> bool:
        return self.stat is not None and S_ISLNK(self.stat.st_mode)


class View:
    def __init__(self, scratch: str, run_dir: str) -> None:
        self.scratch = os.path.realpath(scratch)
        self.run_dir = os.path.realpath(run_dir) if run_dir else self.scratch
        self.files = self.scratch + "/files"
        self.state = self.scratch + "/guard"
        make_folders(self.state)
        make_folders(self.files)
        self.table = _map_table(self.state + "/changed")
        self._root = self._top("")
        self._root.own = posix.lstat(self.files)
        self._tops = [self._top(self.scratch), self._top(self.run_dir)]
        self._folders: dict[str, tuple[object, Node]] = {}

    @staticmethod
    def _top(path: str) -> Node:
        node = Node(path, None)
        node.stat = node.real = lstat(node.actual)
        return node

    def may_have_changed(self, stat: os.stat_result) -> bool:
        return self.table[_FIRST_INODE + stat.st_ino % _INODES] != 0

    def flag(self, node: Node) -> None:
        """Sends later reads of `node` through the view. Comes before the change itself."""
        self.table[ANYTHING] = 1
        stats = [node.real]
        if node.real is not None and S_ISLNK(node.real.st_mode) and posix.access(node.path, os.F_OK):
            stats.append(target := posix.stat(node.path))
            if S_ISDIR(target.st_mode):  # Any file might have been reached through this link.
                self.table[:_TABLE_SIZE] = b"\1" * _TABLE_SIZE
        for stat in stats:
            if stat is not None:
                self.table[ANY_REAL] = self.table[_FIRST_INODE + stat.st_ino % _INODES] = 1

    def layout_changed(self) -> None:
        """Makes every process resolve folders anew. Comes after the change itself."""
        self.table[_LAYOUT] = os.urandom(8)

    def make_own_folder(self, folder: Node) -> str:
        """Gives a folder its counterpart under files/."""
        if folder.own is None:
            make_folders(self.files + folder.path)
            self.layout_changed()
        return self.files + folder.path

    def gone_folder(self, folder: str) -> str:
        return f"{self.state}/gone{folder}/.-"

    def shown(self, actual: str) -> str:
        """The path by which the script knows something under files/."""
        return (actual[len(self.files) :] or "/") if within(actual, self.files) else actual

    def child(self, parent: Node, name: str) -> Node:
        node = Node(f"{parent.path}/{name}", parent)
        hidden = parent.real is None or not S_ISDIR(parent.real.st_mode)
        if parent.own is not None:
            node.own = lstat(self.files + node.path)
            hidden = hidden or posix.access(f"{self.gone_folder(parent.path)}/{name}", os.F_OK)
        if not hidden:
            node.stat = node.real = lstat(node.path)
        if node.own is None or (node.is_folder and S_ISDIR(node.own.st_mode)):
            return node
        node.actual, node.stat = self.files + node.path, node.own
        if node.is_link and (target := posix.readlink(node.actual)).startswith(MOVED + "/"):
            node.actual = target[len(MOVED) :]
            node.stat = lstat(node.actual)
        return node

    def find(self, path: str, dir_fd: int | None = None, follow: bool = True) -> Node:
        """Resolves a path as the kernel would. Only its last part may be missing."""
        if not path:
            raise error(errno.ENOENT, path)
        whole = path
        if not path.startswith("/"):
            start = posix.getcwd() if dir_fd is None else posix.readlink(f"/proc/self/fd/{dir_fd}")
            whole = f"{start}/{path}"
        node, parts = self._start(whole)
        links = 0
        while parts:
            name = parts.pop()
            if node.path in KERNEL_FOLDERS and ".." not in (name, *parts):
                node = self._top("/".join([node.path, name, *reversed(parts)]))
                if follow and node.is_link:  # Only the kernel can follow the likes of /dev/stdout.
                    node.stat = posix.stat(node.path)
                return node
            if not node.is_folder:
                raise error(errno.ENOENT if node.stat is None else errno.ENOTDIR, path)
            if name == "..":
                node = node.parent or self.find(os.path.dirname(node.actual))
            elif name != ".":
                found = self.child(node, name)
                if found.path == self.files:
                    node = self._root
                elif found.is_link and (parts or follow):
                    links += 1
                    if links > _MOST_LINKS:
                        raise error(errno.ELOOP, path)
                    target = posix.readlink(found.actual)
                    node, more = self._start(target) if target.startswith("/") else (node, _parts(target))
                    parts += more
                else:
                    node = found
        if path.endswith("/") and node.stat is not None and not (node.is_folder or node.is_link):
            raise error(errno.ENOTDIR, path)
        return node

    def find_to_read(self, path: str, dir_fd: int | None = None, follow: bool = True) -> Node:
        """A quicker `find` that remembers folders. It may miss other programs' changes: never write by it."""
        folder, slash, name = path.rpartition("/")
        if dir_fd is not None or name in ("", ".", "..") or isinstance(self.table, bytearray):
            return self.find(path, dir_fd, follow)
        folder = folder + slash if path[0] == "/" else f"{posix.getcwd()}/{folder}"
        layout = self.table[_LAYOUT]
        known = self._folders.get(folder)
        if known is None or known[0] != layout:
            known = layout, self.find(folder)
            if not known[1].is_folder:
                raise error(errno.ENOENT if known[1].stat is None else errno.ENOTDIR, path)
            if len(self._folders) >= _MOST_REMEMBERED:
                self._folders.clear()
            self._folders[folder] = known
        node = self.child(known[1], name)
        plain = not (node.is_link or node.path in (self.files, self.scratch, self.run_dir))
        return node if plain else self.find(path, None, follow)

    def _start(self, path: str) -> tuple[Node, list[str]]:
        # The run's folders stay in reach, even if the script has deleted a folder above them.
        for top in self._tops:
            if within(path, top.path):
                return top, _parts(path[len(top.path) :])
        return self._root, _parts(path)

    def names(self, folder: Node) -> list[str]:
        """Lists a folder. The run's folder is left out, lest a script that clears `runs/` clear it too."""
        if folder.own is None or not folder.is_folder:
            names = posix.listdir(folder.actual)
        else:
            names = names_in(self.files + folder.path)
            if folder.real is not None:
                skip = {*names, *names_in(self.gone_folder(folder.path))}
                names += [name for name in posix.listdir(folder.actual) if name not in skip]
        for top in self._tops:
            above, _, name = top.path.rpartition("/")
            if above == folder.path and name in names:
                names.remove(name)
        return names

    def lists_as_it_is(self, folder: Node) -> bool:
        return folder.own is None and all(top.path.rpartition("/")[0] != folder.path for top in self._tops)


def _parts(path: str) -> list[str]:
    """The names in a path, last first."""
    return [name for name in reversed(path.split("/")) if name]


def _map_table(path: str) -> mmap.mmap | bytearray:
    fd = posix.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        posix.ftruncate(fd, _LAYOUT.stop)
        return mmap.mmap(fd, _LAYOUT.stop)
    except OSError:  # This file system cannot share memory, so every read takes the long way.
        return bytearray(b"\1" * _LAYOUT.stop)
    finally:
        posix.close(fd)
