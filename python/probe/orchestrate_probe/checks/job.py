"""What the checks know of the running job."""

from __future__ import annotations

from typing import Any

import torch

from .. import torch_internals
from ..measure.passes import Pass
from ..measure.tracker import Tracker
from .records import Records


class Job:
    def __init__(self, tracker: Tracker, seconds: float, is_scout: bool) -> None:
        self.tracker, self.records, self.is_scout = tracker, Records(tracker), is_scout
        # The time for all checks, and the part of it that one may spend on reading or waiting.
        self.seconds, self.scan_seconds = seconds, seconds / 8
        self.has_begun = False
        # The training loader, its latest pass, and that one's iterator while it is asked for a batch.
        self.loader: Any = None
        self.source: Pass
        self.iterator: Any = None
        # The batch that a scout is to evaluate for.
        self.winner: int | None = None
        self.batches_per_step = 1
        # Whether it takes no more batches from a loader than that loader's length.
        self.counts_batches = False

    @property
    def batch(self) -> int:
        return self.winner or self.source.options["batch_size"] or self.tracker.epochs.batch_size

    @property
    def ranks(self) -> int:
        return self.tracker.facts.world_size

    @property
    def sets_batch(self) -> bool:
        """Whether the probe gave the training loader its batch, unknown to the rest of the script."""
        return self.is_scout or "batch_size" in self.tracker.loaders.forced

    @property
    def loads_in_worker(self) -> bool:
        return bool((self.source.role.own if self.is_scout else self.source.options)["num_workers"])

    @property
    def has_costly_shapes(self) -> bool:
        benchmarks = torch.backends.cudnn.benchmark and self.tracker.reporter.clock.device is not None
        return bool(benchmarks or torch_internals.compiled_graphs())

    def other_loaders(self) -> list[Any]:
        return self.tracker.loaders.not_for_training()
