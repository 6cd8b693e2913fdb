"""Lets the parent tell ranks with batches of their own from ranks that share one.

In tensor or pipeline parallelism, the ranks of one model load the same batch, or all but one load none.
"""

from __future__ import annotations

import zlib
from typing import Any

import torch

from .reporter import Reporter
from .shield import replace, shielded

_is_data_parallel = False


def are_several() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def watch_data_parallel() -> None:
    """A model that is replicated on every rank trains each on a batch, even if made-up data is the same."""
    parallel = torch.nn.parallel.DistributedDataParallel
    construct = parallel.__init__

    @shielded
    def replicated(model: Any) -> None:
        global _is_data_parallel
        _is_data_parallel |= model.process_group.size() == torch.distributed.get_world_size()

    @replace(parallel, "__init__")
    def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        replicated(self)


def tell_data(reporter: Reporter, rank: int, signatures: list[list[Any]]) -> None:
    """Reports what the first step trained on: the `Pass.signature` of each of its batches."""
    if _is_data_parallel or not are_several():
        batches = f"of rank {rank}"
    elif not signatures:
        batches = None
    elif not signatures[0][1]:
        # It holds no tensor to compare.
        batches = f"of rank {rank}"
    else:
        batches = f"{zlib.crc32(repr(signatures[0]).encode()):08x}"
    reporter.event("rank", rank=rank, data=batches)
