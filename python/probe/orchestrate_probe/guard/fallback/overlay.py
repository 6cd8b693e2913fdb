"""Makes a trial's changes to files in the scratch folder, with the errors that the real disk would give."""

from __future__ import annotations

import errno
import os
import posix
from stat import S_IMODE, S_ISREG

from ...events import emit
from . import disk
from .view import KERNEL_FOLDERS, MOVED, Node, View, error, lstat, make_folders, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..caches import Caches

_LARGE_COPY = 1 << 30

# None until the guard is installed; the patches then pass every call on.
active: Overlay | None = None


class Overlay(View):
    def __init__(
        self, scratch: str, run_dir: str, temporary: str, caches: Caches, writable: list[str] | None
    ) -> None:
        """Under Landlock, `writable` is all that can really be written."""
        super().__init__(scratch, run_dir)
        self.given_scratch = scratch
        self.temporary = os.path.realpath(temporary)
        self._caches, self._writable = caches, writable
        make_folders(self.temporary)
        make_folders(self.state + "/began")
        self._began = posix.stat(self.state + "/began").st_mtime_ns
        self._open_folders = [self.scratch, self.run_dir, self.temporary, *KERNEL_FOLDERS]
        if events := os.environ.get("ORCHESTRATE_EVENTS"):
            self._open_folders.append(os.path.realpath(events))

    def is_exempt(self, node: Node) -> bool:
        """Whether changes to `node` go to the real disk."""
        if any(within(node.path, folder) for folder in self._open_folders):
            return True
        if node.own is not None:
            return False
        if node.stat is not None and not (S_ISREG(node.stat.st_mode) or node.is_folder or node.is_link):
            return True  # A socket, FIFO or device.
        if self._writable is not None and not any(within(node.path, folder) for folder in self._writable):
            return False  # If it belongs in a cache, the parent puts it there after the trial.
        # Native code shares a cache, so its new files are written in place.
        return self._caches.hold(node.path) and not self._is_or_hides_old_entry(node)

    def _is_or_hides_old_entry(self, node: Node) -> bool:
        if node.real is not None:
            is_working_file = node.path.endswith((".lock", "/lock", ".ninja")) or ".incomplete" in node.path
            return node.real.st_ctime_ns <= self._began and not is_working_file
        above: Node | None = node
        while above is not None and above.real is None:
            if lstat(above.path) is not None:
                return True
            above = above.parent
        return False

    def place(self, node: Node) -> str:
        """Where to create something at `node`, which is missing."""
        if self.is_exempt(node):
            if node.parent is not None and node.parent.real is None:
                make_folders(node.parent.path)
                self.layout_changed()
            return node.path
        self._prepare(node)
        return self.files + node.path

    def place_new(self, node: Node) -> str:
        if node.stat is not None:
            raise error(errno.EEXIST)
        return self.place(node)

    def writable(self, node: Node, keep_content: bool) -> str:
        """Where to write the file at `node`. A real file is copied there first."""
        if self.is_exempt(node):
            return self.place(node)
        if node.is_folder:
            raise error(errno.EISDIR)
        if node.stat is None:
            return self.place(node)
        _check_writable(node.actual)
        return self.own_copy(node, keep_content)

    def own_copy(self, node: Node, keep_content: bool = True) -> str:
        """Gives the trial a version of the file or link at `node` that shares nothing with the real disk."""
        assert node.stat is not None
        target = self.files + node.path
        if node.actual == target:
            return target
        self._prepare(node, check=False)
        if keep_content and node.stat.st_size > _LARGE_COPY:
            advice = "which each trial must copy first; open it read-only if you can"
            emit("warning", message=f"the script opens {node.path} for writing, {advice}")
        spare = disk.spare_name(self.state)
        if node.is_link:
            disk.copy_tree(node.actual, spare)
        else:
            disk.copy_file(node.actual, spare, keep_content)
        if node.own is None:
            disk.move_if_absent(spare, target)
        else:
            disk.move(spare, target)
        return target

    def remove(self, node: Node, folder: bool) -> None:
        remove = posix.rmdir if folder else posix.unlink
        if self.is_exempt(node):
            remove(node.actual)
            return self.layout_changed()
        if node.stat is None:
            raise error(errno.ENOENT)
        self._check_replaceable(node, folder)
        self._prepare(node)
        if node.real is not None:
            self._hide(node)
        if node.own is not None:
            remove(self.files + node.path)
        self.layout_changed()

    def rename(self, source: Node, target: Node) -> None:
        if source.stat is None:
            raise error(errno.ENOENT)
        if source.path == target.path:
            return
        if within(target.path, source.path):
            raise error(errno.EINVAL)
        if target.stat is not None:
            self._check_replaceable(target, source.is_folder)
        from_exempt, to_exempt = self.is_exempt(source), self.is_exempt(target)
        if not from_exempt:
            self._prepare(source)
        destination = self.place(target)
        if from_exempt:
            origin = source.actual
        else:
            origin = self._gather(source, copy=to_exempt)
            if source.real is not None:
                self._hide(source)
        if not to_exempt and target.is_folder and target.real is not None:
            self._hide(target)
        disk.move(origin, destination)
        self.layout_changed()

    def _prepare(self, node: Node, check: bool = True) -> None:
        """Readies the overlay for a change to the entry at `node`."""
        parent = node.parent
        if parent is None:
            raise error(errno.EBUSY)
        if check:
            _check_writable(parent.actual)
        self.flag(node)
        self.make_own_folder(parent)

    def _check_replaceable(self, node: Node, by_folder: bool) -> None:
        if node.is_folder != by_folder:
            raise error(errno.ENOTDIR if by_folder else errno.EISDIR)
        if by_folder and self.names(node):
            raise error(errno.ENOTEMPTY)

    def _hide(self, node: Node) -> None:
        folder, _, name = node.path.rpartition("/")
        make_folders(self.gone_folder(folder))
        posix.close(posix.open(f"{self.gone_folder(folder)}/{name}", os.O_WRONLY | os.O_CREAT, 0o600))

    def _gather(self, node: Node, copy: bool) -> str:
        """Brings all that shows at `node` under files/, where one rename can move it."""
        target = self.files + node.path
        self.flag(node)
        if node.stat is None:
            return target
        if node.is_folder:
            if lstat(target) is None:
                posix.mkdir(target, S_IMODE(node.stat.st_mode) | 0o700)
            if copy or node.real is not None:
                for name in self.names(node):
                    self._gather(self.child(node, name), copy)
        elif node.is_link or (copy and S_ISREG(node.stat.st_mode)):
            self.own_copy(node)
        elif node.own is None:
            posix.symlink(MOVED + node.path, target)
        return target


def _check_writable(path: str) -> None:
    # The sandbox mounts read-only what no overlay can cover, and leaves the changes there to this guard.
    if not posix.access(path, os.W_OK) and not posix.statvfs(path).f_flag & os.ST_RDONLY:
        raise error(errno.EACCES)
