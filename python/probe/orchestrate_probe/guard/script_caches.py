"""Lets a cache that the script built during its set-up outlive the trial.

Like all else, the cache is written to the overlay. At the first backward pass it is complete, and if
`cache_rule` is sure of it, it is put on the real disk, each file or new folder in one atomic step.
"""

from __future__ import annotations

import os
import posix
import sys
from stat import S_ISDIR, S_ISREG

from ..events import emit
from . import disk
from .patching import disguise
from .view import MOVED, Node, View, lstat, names_in, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MOST_MISSES = 10_000
# A look-up from the first group is made for its caller; one from the second is only part of a write.
_GO_BETWEENS = (__name__.rpartition(".")[0], "genericpath", "pathlib")
_WRITERS = ("os", "posixpath", "shutil", "tempfile", "tarfile", "zipfile")


class Notes:
    """What the trial's processes have seen of how each new file came about."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._path = view.state + "/notes"
        self._training = view.state + "/training"
        self._missed: set[str] = set()
        self._written: set[str] = set()
        self._setting_up = True

    def missed(self, path: Any) -> None:
        """The script looked for `path`, and the real disk does not have it."""
        if not self._setting_up or len(self._missed) >= _MOST_MISSES:
            return
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_GO_BETWEENS):
            if frame.f_code.co_name == "mkdir":
                return
            frame = frame.f_back
        name = os.path.basename(os.fsdecode(path).rstrip("/"))
        if frame.f_globals.get("__name__") not in _WRITERS:
            self._missed.add(name)

    def created(self, path: str) -> None:
        loader = sys.modules.get("torch.utils.data._utils.worker")
        if getattr(loader, "_worker_info", None) is not None:
            self.unfinished(path)
        elif os.path.basename(path) in self._missed:
            self._write("s" + path)

    def unfinished(self, path: str) -> None:
        """More may follow: the file is appended to, or a loader worker writes it."""
        self._write("u" + path)

    def _write(self, note: str) -> None:
        self._setting_up = self._setting_up and lstat(self._training) is None
        if self._setting_up and note not in self._written:
            self._written.add(note)
            fd = posix.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            posix.write(fd, os.fsencode(note) + b"\0")
            posix.close(fd)

    def is_shared(self, node: Node) -> bool:
        """Whether the trial's file may be a hard link to one that was kept."""
        return node.own is not None and node.own.st_nlink > 1 and lstat(self._training) is not None

    def end_set_up(self) -> None:
        """Keeps the cache, if there is one. Only the first process to get here does so."""
        self._setting_up = False
        try:
            posix.mkdir(self._training)
        except FileExistsError:
            return
        if lstat(self._path) is None:
            return
        from .cache_rule import Change, choose

        changes = [Change(*found) for found in _changes(self._view, "")]
        with open(self._path, "rb") as file:
            notes = [os.fsdecode(note) for note in file.read().split(b"\0")]
        sought = {note[1:] for note in notes if note.startswith("s")}
        unfinished = {note[1:] for note in notes if note.startswith("u")}
        if choose(changes, sought, unfinished, os.getcwd()):  # Spares most trials the search of /proc.
            unfinished.update(_open_for_writing(self._view))
            _keep(self._view, choose(changes, sought, unfinished, os.getcwd()))


def keep_when_training_begins(notes: Notes, torch: Any) -> None:
    backward = torch.autograd.backward
    waiting = True

    def first_backward(*args: Any, **keys: Any) -> Any:
        nonlocal waiting
        if waiting:
            waiting = False
            if torch.autograd.backward is first_backward:
                torch.autograd.backward = backward
            # Under torch.compile, the work of keeping files must not be traced.
            dynamo = sys.modules.get("torch._dynamo")
            (dynamo.disable(_end_set_up) if dynamo else _end_set_up)(notes)
        return backward(*args, **keys)

    torch.autograd.backward = disguise(first_backward, backward)


def _end_set_up(notes: Notes) -> None:
    try:
        notes.end_set_up()
    except OSError as failure:
        emit("warning", message=f"the cache that the script built could not be kept: {failure}")


def _changes(view: View, folder: str, top: str = "") -> Iterator[tuple[str, str, bool, bool]]:
    """Yields the fields of a `cache_rule.Change` for all that the trial has made under `folder`."""
    for name in names_in(view.files + folder):
        path = f"{folder}/{name}"
        own, real = lstat(view.files + path), None if top else lstat(path)
        if own is None:
            continue
        is_folder = S_ISDIR(own.st_mode)
        if is_folder and real is not None and S_ISDIR(real.st_mode):
            yield from _changes(view, path)
            continue
        plain = is_folder or S_ISREG(own.st_mode) or _is_plain_link(view.files + path)
        yield path, top or path, is_folder, real is None and plain
        if is_folder:
            yield from _changes(view, path, top or path)


def _is_plain_link(path: str) -> bool:
    try:
        return not within(posix.readlink(path), MOVED)
    except OSError:
        return False


def _open_for_writing(view: View) -> Iterator[str]:
    for process in filter(str.isdigit, names_in("/proc")):
        try:
            descriptors = posix.listdir(f"/proc/{process}/fd")
        except OSError:
            continue
        for descriptor in descriptors:
            link = f"/proc/{process}/fd/{descriptor}"
            try:
                path = posix.readlink(link)
                # The link's own permissions tell how the file was opened.
                if within(path, view.files) and posix.lstat(link).st_mode & 0o200:
                    yield view.shown(path)
            except OSError:
                continue


def _keep(view: View, paths: list[str]) -> None:
    """Stages everything, then moves it into place. `paths` ends with what the script looks for."""
    staged: list[tuple[str, str]] = []
    try:
        for path in paths:
            folder = os.path.dirname(path)
            same_disk = posix.stat(folder).st_dev == posix.stat(view.state).st_dev
            staged.append((disk.spare_name(view.state if same_disk else folder), path))
            disk.copy_tree(view.files + path, staged[-1][0], share=True)
        for spare, path in staged:
            disk.move_if_absent(spare, path)
        view.layout_changed()
    finally:
        for spare, _ in staged:
            disk.remove_tree(spare)
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        emit("warning", message=f"the cache that the script built was kept: {paths[-1]}{more}")
