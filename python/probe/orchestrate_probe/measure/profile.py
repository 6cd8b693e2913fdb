"""Profiles the steps that `ORCHESTRATE_PROFILE` names, and reports their costliest operators."""

from __future__ import annotations

import atexit
import json
import os
import re
from collections import defaultdict
from typing import Any

import torch

from .. import events, torch_internals
from ..shared import protocol
from .shield import shielded, warn

# Annotations, calls into CUDA and the profiler's own overhead are in the trace too.
_NO_OPERATOR = re.compile(r".*#|cu(da)?[A-Z]|\[|(?!Torch-Compiled)[^:]* ")
_MOST_FRAMES = 5


class Profiler:
    """Does nothing unless the trial is there to be profiled."""

    def __init__(self) -> None:
        self._orders: dict[str, Any] = json.loads(os.environ.get(protocol.PROFILE) or "{}")
        self._running: Any = None
        self._steps = 0
        self._compiled_before = 0

    def step_ended(self, number: int, rank: int, gpu: int | None) -> None:
        if not self._orders or rank:
            return
        if number == self._orders["skip"]:
            self._start(gpu)
        elif self._running is not None:
            self._steps += 1
            if self._steps == self._orders["steps"]:
                self._stop()

    def _start(self, gpu: int | None) -> None:
        kinds = torch.profiler.ProfilerActivity
        if gpu is not None:
            torch.cuda.synchronize(gpu)
        profile = torch.profiler.profile(
            activities=[kinds.CPU] if gpu is None else [kinds.CPU, kinds.CUDA],
            record_shapes=self._orders["shapes"],
            profile_memory=self._orders["memory"],
            with_stack=self._orders["stacks"],
            experimental_config=torch_internals.profiler_config(self._orders["stacks"]),
        )
        profile.start()
        self._running, self._compiled_before = profile, torch_internals.compiled_graphs()
        atexit.register(shielded(self._stop))

    def _stop(self) -> None:
        profile, self._running = self._running, None
        if profile is not None:
            profile.stop()
            if torch_internals.compiled_graphs() > self._compiled_before:
                warn("torch.compile was at work in the profiled steps, so their CPU times are not typical")
            if self._steps:
                events.emit("profile", steps=self._steps, **summarise(profile.events(), self._orders))


def summarise(trace: Any, orders: dict[str, Any]) -> dict[str, Any]:
    """Each operator counts for its own time and its own kernels, without those of the operators it calls."""
    groups: dict[tuple[str, str, tuple[str, ...]], list[Any]] = defaultdict(list)
    for event in trace:
        on_host = event.device_type == torch.autograd.DeviceType.CPU
        if on_host and not getattr(event, "is_python_function", False) and not _NO_OPERATOR.match(event.name):
            shapes = ", ".join(str(shape) for shape in event.input_shapes or () if shape)
            groups[event.name, shapes[:300], _frames(event.stack or ())].append(event)
    operations: list[dict[str, Any]] = []
    for (name, shapes, stack), calls in groups.items():
        held = sum(_on_gpu(call, "memory_usage") + call.self_cpu_memory_usage for call in calls)
        operations.append(
            {
                "name": name[:300],
                "gpu_ms": sum(_on_gpu(call, "time_total") for call in calls) / 1000,
                "cpu_ms": max(0, sum(call.self_cpu_time_total for call in calls)) / 1000,
                "calls": len(calls),
                "shapes": shapes or None,
                "memory_mb": held / (1 << 20) if orders["memory"] else None,
                "stack": stack,
            }
        )
    operations.sort(key=lambda operation: (operation["gpu_ms"], operation["cpu_ms"]), reverse=True)
    gpu_ms, cpu_ms = (sum(operation[key] for operation in operations) for key in ("gpu_ms", "cpu_ms"))
    top = [
        operation if gpu_ms else {**operation, "gpu_ms": None} for operation in operations[: orders["top"]]
    ]
    return {"gpu_ms": gpu_ms or None, "cpu_ms": cpu_ms, "operations": top}


def _on_gpu(event: Any, figure: str) -> float:
    # Before torch 2.4 these were named for CUDA.
    value = getattr(event, f"self_device_{figure}", None)
    return float(getattr(event, f"self_cuda_{figure}") if value is None else value)


def _frames(stack: Any) -> tuple[str, ...]:
    """The innermost frames that are neither torch's nor the probe's."""
    not_the_scripts = re.compile(r"<|nn\.Module|(.*/)?(torch|orchestrate_probe)/")
    return tuple([frame[-200:] for frame in stack if not not_the_scripts.match(frame)][:_MOST_FRAMES])
