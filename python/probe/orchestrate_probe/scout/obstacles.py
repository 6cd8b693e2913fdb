"""Why a job cannot be scouted."""

from __future__ import annotations

import re
from enum import Enum
from typing import Any

import torch

from ..measure import options
from ..measure.passes import Batch, Pass

_ABOUT_SHAPES = re.compile(r"shape|size|dimension|broadcast", re.IGNORECASE)
_ABOUT_LIMITS = re.compile(r"memory|alloc|too large|32.?bit|int_?max|overflow", re.IGNORECASE)


class Obstacle(str, Enum):
    NO_LOADER = "no_loader"
    FIXED_BATCHES = "fixed_batches"
    STREAM = "stream"
    SEVERAL_LOADERS = "several_loaders"
    KEEPS_BATCHES = "keeps_batches"
    CUDA_GRAPHS = "cuda_graphs"
    FIXED_SHAPES = "fixed_shapes"
    RANKS = "ranks"
    UNSUPPORTED = "unsupported"


def in_loader(loader: Any) -> Obstacle | None:
    # torch shares out a DataPipe among workers and ranks only if it is the loader's own dataset.
    if isinstance(loader.dataset, torch.utils.data.IterDataPipe):
        return Obstacle.STREAM
    return Obstacle.FIXED_BATCHES if options.read(loader)["batch_size"] is None else None


def in_first_step(used: list[tuple[Pass, Batch]], loader: Any, world_size: int) -> Obstacle | None:
    role = used[0][0].role
    if any(source.role is not role for source, _ in used):
        return Obstacle.SEVERAL_LOADERS
    if world_size > 1 and (role.reads_for_all_ranks or not torch.distributed.is_initialized()):
        return Obstacle.RANKS
    return in_loader(loader)


def is_shape_error(error: BaseException) -> bool:
    return bool(_ABOUT_SHAPES.search(str(error))) and not _ABOUT_LIMITS.search(str(error))
