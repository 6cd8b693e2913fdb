"""WebDataset makes batches in a stage of its pipeline, `.batched(n)`, and its loader passes them on."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any


class BatchingStage:
    """Gives that stage the `batch_size` of a batch sampler."""

    def __init__(self, stage: Any) -> None:
        arguments = inspect.signature(stage.f).bind(None, *stage.args, **stage.kw)
        arguments.apply_defaults()
        stage.args, stage.kw = (), dict(list(arguments.arguments.items())[1:])
        self.stage, self._options = stage, stage.kw
        self.collate = stage.kw["collation_fn"] or list

    @property
    def batch_size(self) -> Any:
        return self._options["batchsize"]

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self._options["batchsize"] = size


def batching_stage(dataset: Any) -> BatchingStage | None:
    at = _position(dataset)
    return None if at is None else BatchingStage(dataset.pipeline[at])


def unbatched(loader: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A streamed dataset's single samples, and what makes of some of them the batch that the loader gives."""
    dataset = loader.dataset
    if loader.batch_size is not None or (at := _position(dataset)) is None:
        return dataset, loader.collate_fn
    samples = copy.copy(dataset)
    samples.pipeline = dataset.pipeline[:at]
    stage = BatchingStage(dataset.pipeline[at])
    return samples, functools.partial(_finish, dataset, at, stage.collate, loader.collate_fn)


def _finish(dataset: Any, at: int, collate: Any, convert: Any, samples: list[Any]) -> Any:
    batches = iter([collate(samples)])
    for stage in dataset.pipeline[at + 1 :]:
        batches = dataset.invoke(stage, batches)
    return convert(next(batches))


def _position(dataset: Any) -> int | None:
    """Where the pipeline makes the batches that leave it."""
    pipeline: list[Any] | None = getattr(dataset, "__dict__", {}).get("pipeline")
    if not isinstance(pipeline, list):
        return None
    for at in range(len(pipeline) - 1, -1, -1):
        function: Any = getattr(pipeline[at], "f", None)
        if getattr(function, "__module__", None) != "webdataset.filters":
            continue
        if function.__name__ == "_batched":
            return at
        if function.__name__ in ("_unbatched", "_unlisted"):
            break
    return None
