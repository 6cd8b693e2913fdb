"""sentence-transformers encodes with no DataLoader, in a loop of this form:

    for start in trange(0, len(inputs), batch_size, desc="Batches"):
        batch = inputs_sorted[start : start + batch_size]

In an inference job a DataLoader takes the place of `trange`, and the rest of the loop runs as it is.
"""

from __future__ import annotations

import functools
from typing import Any

from torch.utils.data import DataLoader

from ... import hooks
from ..loaders import Loaders, is_more_than_a_warm_up
from ..no_optimizer import NoOptimizer
from ..shield import replace, shielded

_MODULES = (
    "sentence_transformer.model",
    "cross_encoder.model",
    "sparse_encoder.model",
    "multi_vector_encoder.model",
    # Their names before release 6.
    "SentenceTransformer",
    "cross_encoder.CrossEncoder",
    "sparse_encoder.SparseEncoder",
)


class Start(int):
    """Where a batch starts. Adding any batch size to it gives that batch's end."""

    end: int

    def __add__(self, _size: int) -> int:
        return self.end


def _start_of(inputs: int, positions: list[int]) -> Start:
    start = Start(max(0, min(*positions, inputs - len(positions))))
    start.end = int(start) + len(positions)
    return start


def install(loaders: Loaders, loop: NoOptimizer) -> None:
    @shielded
    def starts(inputs: int, batch_size: int) -> Any:
        if not is_more_than_a_warm_up(inputs, batch_size):
            return None
        if not loaders.job_infers():
            loop.model_runs_unmeasured()
            return None
        loader = DataLoader(range(inputs), batch_size, collate_fn=functools.partial(_start_of, inputs))
        loaders.correct(loader, most_workers=0)
        return loader

    @shielded
    def patch(module: Any) -> None:
        if (trange := getattr(module, "trange", None)) is None:
            return

        @replace(module, "trange")
        def _trange(*limits: Any, **options: Any) -> Any:
            loader = starts(*limits[1:]) if len(limits) == 3 and limits[0] == 0 else None
            return trange(*limits, **options) if loader is None else loader

    for name in _MODULES:
        hooks.when_imported(f"sentence_transformers.{name}", patch)
