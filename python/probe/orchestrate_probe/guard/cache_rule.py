"""Decides whether what a script wrote during its set-up is a cache. Takes values and returns values.

Half a cache is worse than none, and a kept output could make the next run resume or refuse to start.
So any doubt keeps nothing, and the next trial builds the cache again.
"""

from __future__ import annotations

import re
from os.path import basename, commonpath, dirname, relpath
from typing import NamedTuple


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


_DATA = _words(
    r"[a-z]*cache[a-z]*|data|datasets?|index|idx|vocab|(pre)?processed|tokeni[sz]ed|tokens|features"
    r"|npy|npz|pkl|pickle"
)
_MARKER = _words(r"done|complete|ready|success")
_OUTPUT_FOLDER = _words(
    r"out|outputs?|runs?|results?|logs?|exp|experiments?|checkpoints?|ckpts?|wandb|mlruns|tensorboard"
    r"|20\d\d-?[01]\d-?[0-3]\d[-_t]?\d\d"
)
_CHECKPOINT = _words(r"checkpoint|ckpt|model|weights|optimizer|best|last|latest")


class Change(NamedTuple):
    path: str
    top: str  # The outermost new folder that holds it, or else `path`.
    is_folder: bool
    is_new: bool  # Not a changed or renamed file of the user's.


def choose(changes: list[Change], sought: set[str], unfinished: set[str], cwd: str) -> list[str]:
    """Returns the files and new folders to keep, with those that the script looks for last."""
    changes = [change for change in changes if not change.path.endswith(".lock")]
    outputs = {change for change in changes if _is_output(change, cwd)}
    rest = [change for change in changes if change not in outputs]
    data = {change.top for change in rest if _DATA.search(_telling_part(change, cwd))}
    wanted = {change.top for change in rest if change.path in sought and _tells_of_cache(change, cwd)}
    if not data or not wanted:
        return []
    tops = data | {change.top for change in rest if _MARKER.search(basename(change.top))}
    if any(not change.is_new or change.path in unfinished for change in rest):
        return []
    if any(change.top not in tops and not change.is_folder for change in rest):
        return []
    folders = {dirname(top) for top in tops}
    for change in outputs:
        beside = dirname(change.path) in folders and not (change.is_folder or change.path.endswith(".log"))
        if beside or change.top in tops:
            return []
    return sorted(tops, key=lambda top: (top in wanted, top))


def _tells_of_cache(change: Change, cwd: str) -> bool:
    return bool(_DATA.search(_telling_part(change, cwd)) or _MARKER.search(basename(change.path)))


def _is_output(change: Change, cwd: str) -> bool:
    name, part = basename(change.path), _telling_part(change, cwd)
    if change.is_folder:
        return bool(_OUTPUT_FOLDER.search(part))
    return bool(_OUTPUT_FOLDER.search(dirname(part)) or _CHECKPOINT.search(name)) or name.endswith(".log")


def _telling_part(change: Change, cwd: str) -> str:
    """The new part of the path, and the folder that it is in, unless that is a mount or holds the project."""
    folder = dirname(change.top)
    if commonpath([folder, cwd]) != folder and folder.count("/") > 1:
        folder = dirname(folder)
    return relpath(change.path, folder)
