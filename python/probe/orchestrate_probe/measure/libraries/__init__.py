"""Libraries that decide the batch or the workers where a DataLoader's options do not reach."""

from __future__ import annotations

from ..no_optimizer import NoOptimizer
from ..tracker import Tracker
from . import pipelines, sentence_transformers, ultralytics


def install(tracker: Tracker, loop: NoOptimizer) -> None:
    pipelines.install(tracker)
    sentence_transformers.install(tracker.loaders, loop)
    ultralytics.install(tracker)
