"""Installs the probe in this interpreter. Cheap: the measuring code loads only when torch does."""

from __future__ import annotations

import json
import os
import sys
import time

from . import events, hooks
from .shared import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .knobs.configs import Configs
    from .knobs.parsers import Parsers


def start() -> None:
    """Acts on `ORCHESTRATE_PROBE`. Ends the process rather than let it run without promised protection."""
    try:
        orders = json.loads(os.environ[protocol.PROBE])
        protect, self_reporting = orders.get("protect", True), orders.get("self_reporting", False)
        if protect:
            from . import guard

            guard.install(
                scratch=os.environ[protocol.SCRATCH],
                run_dir=orders["run_dir"],
                self_reporting=self_reporting,
                orders=orders.get("guard", {}),
            )
    except Exception as error:
        print(f"orchestrate: the probe cannot protect your files: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
    if "slot" in orders:
        from . import slot

        slot.install(orders["slot"]["gpus"], os.environ[protocol.SCRATCH])
    origin = float(os.environ.setdefault(protocol.ORIGIN, repr(time.monotonic())))

    watched = _watch_settings() if "knobs" in orders and not self_reporting else None
    if orders.get("edited"):
        from .knobs import edited

        edited.install(orders["edited"])

    def measure(_torch: object) -> None:
        try:
            from .measure.instrument import install

            saving_seconds = guard.saving_seconds if protect else float
            tracker = install(orders.get("set", {}), origin, saving_seconds, orders.get("kind"))
            tracker.facts.tells_early = "edited" in orders
            tracker.loaders.mends_arguments = not orders.get("edits_workers")
            if watched:
                from .knobs.finder import Finder

                Finder(tracker, *watched, orders)
            tracker.switches.forced = orders.get("switches", {})
            if orders.get("speedups"):
                from .speedups import applied

                applied.install(tracker, orders["speedups"])
            elif orders.get("scout") or orders.get("diagnose"):
                from .speedups import precision

                precision.tell_of_full_precision(tracker)
            if orders.get("tryout"):
                from .speedups import tryout

                tryout.install(tracker, orders["tryout"])
            if orders.get("scout"):
                from .scout import scout

                scout.install(tracker, orders["scout"])
            if orders.get("scout") or orders.get("diagnose"):
                from .diagnosis import gpu_costs, loader_costs

                loader_costs.install(tracker.loaders)
                gpu_costs.install(tracker)
            if orders.get("checks"):
                from .checks import checker

                checker.install(tracker, orders["checks"], bool(orders.get("scout")), protect)
        except Exception as error:
            events.emit("warning", message=f"the probe cannot measure with this torch: {error!r}")

    if not self_reporting:
        hooks.when_imported("torch", measure)
    events.emit("probe")


def _watch_settings() -> tuple[Parsers, Configs]:
    """A script may read its options before it imports torch."""
    from .knobs.configs import Configs
    from .knobs.parsers import Parsers

    return Parsers(), Configs()
