"""Notes the calls by which the job took its values: the constructors of its loaders and its framework."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from .. import hooks
from ..measure.shield import replace, shielded

# For each framework: its class, the method that builds one, a pattern for the class's name in the user's
# code, and the parameter behind each value. Each parameter becomes an attribute of the same name.
_LIGHTNING = ("Trainer", "__init__", "Trainer$", {"accumulation": "accumulate_grad_batches"})
_FRAMEWORKS = {
    "transformers.training_args": (
        "TrainingArguments",
        "__post_init__",
        "(Arguments|Config)$",
        {
            "batch": "per_device_train_batch_size",
            "workers": "dataloader_num_workers",
            "accumulation": "gradient_accumulation_steps",
            "checkpointing": "gradient_checkpointing",
        },
    ),
    "lightning.pytorch.trainer.trainer": _LIGHTNING,
    "pytorch_lightning.trainer.trainer": _LIGHTNING,
    "accelerate.accelerator": (
        "Accelerator",
        "__init__",
        "Accelerator$",
        {"accumulation": "gradient_accumulation_steps"},
    ),
}
_CALLS = "_orchestrate_calls"


class Frame(NamedTuple):
    path: str
    line: int
    # The function that it is calling.
    callee: str


class Origin(NamedTuple):
    """A constructor's parameter, the value that the job took from it, and the calls that led there."""

    stack: list[Frame]
    constructor: str
    parameter: str
    value: int
    position: int | None = None
    # Parameters that may bring the value in its stead.
    alternatives: tuple[str, ...] = ()


def stack(callee: str = "") -> list[Frame]:
    """The running calls, nearest first, without the probe's own."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("orchestrate_probe"):
            frames.append(Frame(os.path.abspath(frame.f_code.co_filename), frame.f_lineno, callee))
            callee = frame.f_code.co_name
        frame = frame.f_back
    return frames


def of_loader(calls: list[Frame], batch: int, workers: int, library_call: str | None) -> dict[str, Origin]:
    if library_call:
        return {
            "batch": Origin(calls, library_call, "batch_size", batch),
            "workers": Origin(calls, library_call, "num_workers", workers),
        }
    return {
        "batch": Origin(calls, "DataLoader$", "batch_size", batch, 1, ("batch_sampler", "sampler")),
        "workers": Origin(calls, "DataLoader$", "num_workers", workers, 5),
    }


def of_batching_stage(stage: Any, batch: int) -> Origin:
    """WebDataset takes the batch in `.batched(n)`, before there is a loader."""
    return Origin(getattr(stage, _CALLS, []), "^batched$", "batchsize", batch, 0)


def _watch_stages(filters: Any) -> None:
    construct = filters.FilterFunction.__init__

    @replace(filters.FilterFunction, "__init__")
    def _construct(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        setattr(self, _CALLS, [frame for frame in stack() if "/webdataset/" not in frame.path])


def watch_frameworks(found: Callable[[dict[str, Origin]], None]) -> None:
    hooks.when_imported("webdataset.filters", shielded(_watch_stages))
    for module, framework in _FRAMEWORKS.items():
        hooks.when_imported(module, shielded(lambda it, framework=framework: _watch(it, found, *framework)))


def _watch(
    module: Any,
    found: Callable[[dict[str, Origin]], None],
    name: str,
    method: str,
    constructor: str,
    parameters: dict[str, str],
) -> None:
    owner = getattr(module, name)
    build = getattr(owner, method)

    @shielded
    def built(it: Any) -> None:
        calls = stack(type(it).__name__)
        found(
            {sets: Origin(calls, constructor, name, getattr(it, name)) for sets, name in parameters.items()}
        )

    @replace(owner, method)
    def _build(self: Any, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        built(self)
