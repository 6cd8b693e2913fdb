"""Batches of texts that are about as long as each other, and so need little padding."""

from __future__ import annotations

import random
from typing import Any

from ...checks.sizes import Measure, total
from ...measure import options
from .. import edits
from ..edits import Edit
from ..frameworks import TRAINER
from ..switch import LOADER, Switch

# The texts of so many batches are sorted among themselves, as in the Trainer's sampler.
_BATCHES = 50
_LEAST_PADDING = 0.1


class GroupByLength(Switch):
    name = "group_by_length"
    round = 1
    turns = "loader"
    maths = "regroups"

    def applies(self) -> bool:
        loader = self.job.source and self.job.source.held_loader
        can_regroup = loader is not None and not options.streams(loader) and options.batches_plainly(loader)
        return can_regroup and self.job.shapes_vary and self.job.padding_share > _LEAST_PADDING

    def set_up_loader(self, loader: Any) -> None:
        size, measure = options.read(loader)["batch_size"], Measure(loader.collate_fn)
        indices = list(options.indices(loader)[: _BATCHES * size])
        indices.sort(key=lambda index: total(measure([loader.dataset[index]])[0]))
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        random.Random(0).shuffle(batches)
        vars(loader)["batch_sampler"] = batches

    def edits(self) -> list[Edit]:
        frameworks = self.job.frameworks
        # transformers 5 renamed the option.
        is_new = frameworks.name == TRAINER and hasattr(frameworks.trainer.args, "train_sampling_strategy")
        code = 'train_sampling_strategy="group_by_length"' if is_new else "group_by_length=True"
        own = edits.argument("batch_sampler=BATCHES_OF_LIKE_LENGTH", LOADER, self.job.loader_place)
        return [frameworks.edit({TRAINER: code}) or own]
