"""Keeps a trial from damaging the user's work. docs/reference/protection.md says what is covered.

Where it can, the parent has the kernel divert changes to files (crates/sandbox). This package does the rest:

    trackers    switches experiment trackers off
    saving      times checkpoint writers
    caches      tells the parent where the script keeps its libraries' caches
    moves       lets files move as freely under the kernel's overlays as on the real disk
    fallback    diverts Python's own changes, where the kernel cannot
"""

from __future__ import annotations

from . import caches, moves, saving, trackers
from .saving import saving_seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["install", "prepare", "saving_seconds"]

_prepared = False


def prepare(divert: bool) -> None:
    """Switches trackers off, and puts the patches in place before libraries keep what they find."""
    global _prepared
    if _prepared:
        return
    _prepared = True
    if divert:
        from . import fallback

        fallback.patch()
    else:
        moves.patch()
    saving.patch()
    trackers.patch()


def install(scratch: str, run_dir: str, self_reporting: bool, orders: dict[str, Any]) -> None:
    """Guards this process and those that it forks. `orders` are the sandbox's `GuardOrders`."""
    divert = orders.get("divert", True)
    prepare(divert)
    trackers.confine(scratch)
    known = caches.Caches(orders.get("caches", []), orders.get("cache_names", []))
    known.announce_in(scratch + "/caches")
    if divert:
        from . import fallback

        fallback.install(scratch, run_dir, self_reporting, known, orders)
