"""Sees whether the script uses autocast, and tells the parent of a job that leaves the tensor cores idle."""

from __future__ import annotations

from typing import Any

import torch

from .. import torch_internals
from ..measure.shield import replace
from ..measure.tracker import Tracker


class AutocastWatch:
    def __init__(self) -> None:
        self.is_used = False
        self._enter = enter = torch.autocast.__enter__

        @replace(torch.autocast, "__enter__")
        def _enter(region: Any) -> Any:
            self.is_used = self.is_used or torch_internals.is_enabled(region)
            return enter(region)

    def stop(self) -> None:
        owner: Any = torch.autocast
        owner.__enter__ = self._enter


def has_tensor_cores(device: Any) -> bool:
    """Those that take bf16 and TF32, from Ampere on."""
    return bool(device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8)


def tell_of_full_precision(tracker: Tracker) -> None:
    autocast = AutocastWatch()

    def first_update(_backwards: int) -> None:
        if tracker.timer.steps_ended:
            return
        autocast.stop()
        gpu = tracker.reporter.clock.device
        if gpu is not None and has_tensor_cores(torch.device("cuda", gpu)) and not autocast.is_used:
            tracker.facts.training(full_precision=tracker.facts.trains_in_float32 or None)

    tracker.before_update.append(first_update)
