"""Keeps a trial from damaging the user's work. docs/protection.md says what is covered.

Changes to files land in an overlay in the scratch folder, and experiment trackers are switched off.

    calls, libraries, commands, temporary    catch what the script does
    overlay                                  makes its changes in the scratch folder
    view                                     shows it the real files with those changes on top
    library_caches, script_caches            say what may reach the real disk after all
"""

from __future__ import annotations

from ..hooks import when_imported
from . import calls, commands, libraries, overlay, script_caches, temporary, trackers
from .saving import saving_seconds

__all__ = ["install", "prepare", "saving_seconds"]

_prepared = False


def prepare() -> None:
    """Switches trackers off, and puts the file patches in place. They do nothing until `install`."""
    global _prepared
    if _prepared:
        return
    _prepared = True
    for part in (calls, libraries, commands, temporary, trackers):
        part.patch()


def install(scratch: str, run_dir: str, self_reporting: bool) -> None:
    """Guards this process and those that it forks.

    A `self_reporting` program keeps its files to itself until it imports a training framework.
    """
    prepare()
    trackers.confine(scratch)

    def start(_module: object = None) -> None:
        if overlay.active is None or overlay.active.given_scratch != scratch:
            overlay.active = overlay.Overlay(scratch, run_dir)
            notes = overlay.active.notes
            when_imported("torch", lambda torch: script_caches.keep_when_training_begins(notes, torch))

    if self_reporting:
        for framework in ("torch", "jax", "tensorflow"):
            when_imported(framework, start)
    else:
        start()
