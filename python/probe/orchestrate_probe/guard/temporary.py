"""Gives `tempfile` places that are exempt from the overlay, and that a killed trial does not litter.

The system's temporary folder cannot be exempt as a whole: projects and outputs live there too.
"""

from __future__ import annotations

import os
import posix
from stat import S_ISDIR

from ..hooks import when_imported
from . import disk, overlay
from .patching import disguise
from .view import lstat, make_folders, names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def patch() -> None:
    when_imported("tempfile", _patch_tempfile)


def _patch_tempfile(tempfile: Any) -> None:
    make_file, make_folder = tempfile._mkstemp_inner, tempfile.mkdtemp
    choose_folder = tempfile._get_default_tempdir

    def is_default(folder: Any) -> bool:
        return folder is None or os.fsdecode(folder) == tempfile.gettempdir()

    def _mkstemp_inner(folder: Any, *args: Any, **keys: Any) -> Any:
        if overlay.active is not None and is_default(folder):
            home = overlay.active.state + "/tmp"
            make_folders(home)
            folder = os.fsencode(home) if isinstance(folder, bytes) else home
        return make_file(folder, *args, **keys)

    def mkdtemp(suffix: Any = None, prefix: Any = None, dir: Any = None) -> Any:
        if overlay.active is not None and is_default(dir):
            home = _trial_folder(overlay.active)
            dir = os.fsencode(home) if bytes in map(type, (suffix, prefix, dir)) else home
        return make_folder(suffix, prefix, dir)

    def _get_default_tempdir(*args: Any) -> Any:
        """It writes a file to test each candidate, which is nothing to tell the user about."""
        files = overlay.active
        if files is None:
            return choose_folder(*args)
        files.quiet = True
        try:
            return choose_folder(*args)
        finally:
            files.quiet = False

    tempfile._mkstemp_inner = _mkstemp_inner
    tempfile._get_default_tempdir = _get_default_tempdir
    tempfile.mkdtemp = disguise(mkdtemp, make_folder)


def _trial_folder(files: overlay.Overlay) -> str:
    """This trial's folder on the local disk. It and the scratch folder each hold a link to the other."""
    link = files.scratch + "/tmp-folders"
    if lstat(link) is None:
        home = overlay.local_temporary_folder()
        if _claim(home):
            _sweep(home)
            folder = f"{home}/{os.urandom(4).hex()}"
        else:
            folder = disk.spare_name(files.state)
        posix.mkdir(folder, 0o700)
        posix.symlink(link, folder + "/.trial")
        try:
            posix.symlink(folder, link)
        except FileExistsError:  # Another of the trial's processes was quicker.
            disk.remove_tree(folder)
    folder = posix.readlink(link)
    if (resolved := os.path.realpath(folder)) not in files.open_folders:
        files.open_folders.append(resolved)
    return folder


def _claim(home: str) -> bool:
    try:
        if lstat(home) is None:
            posix.mkdir(home, 0o700)
    except OSError:
        pass  # Whoever made it, the check below decides.
    stat = lstat(home)
    return stat is not None and S_ISDIR(stat.st_mode) and stat.st_uid == os.getuid()


def _sweep(home: str) -> None:
    """Removes the folders of trials whose scratch folder is gone."""
    for name in names_in(home):
        try:
            scratch = os.path.dirname(posix.readlink(f"{home}/{name}/.trial"))
            if lstat(scratch) is None:
                disk.remove_tree(f"{home}/{name}")
        except OSError:
            continue  # Another trial is making or sweeping it.
