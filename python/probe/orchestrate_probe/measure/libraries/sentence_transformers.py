"""sentence-transformers encodes with no DataLoader, in a loop of this form:

    for start in trange(0, len(inputs), batch_size, desc="Batches"):
        batch = inputs_sorted[start : start + batch_size]

In an inference job a DataLoader takes the place of `trange`, and the rest of the loop runs as it is.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from torch.utils.data import DataLoader

from ... import hooks
from .. import guess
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


class Corpus:
    """Each sample is a place in the sorted inputs, and the input there, from which its size can be told."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._inputs = inputs

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, place: int) -> tuple[int, Any]:
        return place, self._inputs[place]

    def batch(self, samples: list[tuple[int, Any]]) -> Start:
        start = Start(max(0, min(len(self) - len(samples), *(place for place, _ in samples))))
        start.end = int(start) + len(samples)
        return start


def install(loaders: Loaders, loop: NoOptimizer) -> None:
    @shielded
    def starts(caller: FrameType, count: int, batch_size: int) -> Any:
        variables = guess.variables_of(caller)
        inputs = variables.get("inputs_sorted", variables.get("sentences_sorted"))
        if inputs is None or not is_more_than_a_warm_up(count):
            return None
        if not loaders.job_infers():
            loop.model_runs_unmeasured()
            return None
        corpus = Corpus(inputs)
        loader = DataLoader(corpus, batch_size, collate_fn=corpus.batch)
        loaders.correct(loader, most_workers=0)
        loaders.role(loader).library_call = r"^(encode\w*|predict)$"
        return loader

    @shielded
    def patch(module: Any) -> None:
        if (trange := getattr(module, "trange", None)) is None:
            return

        @replace(module, "trange")
        def _trange(*limits: Any, **options: Any) -> Any:
            loader = starts(sys._getframe(1), *limits[1:]) if len(limits) == 3 and limits[0] == 0 else None
            return trange(*limits, **options) if loader is None else loader

    for name in _MODULES:
        hooks.when_imported(f"sentence_transformers.{name}", patch)
