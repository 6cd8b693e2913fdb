"""A benchmark's figures, as JSON and in words. The Rust crate has the same keys and the same lines."""

from __future__ import annotations

import statistics
from typing import Any, TypedDict


class Epoch(TypedDict):
    seconds: float
    batches: int
    samples: int


class Summary(TypedDict):
    """What could not be measured is None."""

    name: str
    epochs: list[Epoch]
    total_seconds: float
    batches: int
    samples: int
    epoch_seconds_mean: float | None
    epoch_seconds_min: float | None
    epoch_seconds_max: float | None
    epoch_seconds_std: float | None
    batch_seconds_mean: float | None
    ips: float | None
    ms_per_sample: float | None
    vram_mb: float | None
    peak_vram_mb: float | None
    allocated_mb: float | None
    peak_allocated_mb: float | None
    hardware: dict[str, Any]


def summarise(name: str, epochs: list[Epoch], memory: dict[str, float], hardware: dict[str, Any]) -> Summary:
    times = [epoch["seconds"] for epoch in epochs]
    seconds = sum(times, 0.0)
    batches, samples = sum(epoch["batches"] for epoch in epochs), sum(epoch["samples"] for epoch in epochs)
    return Summary(
        name=name,
        epochs=[epoch.copy() for epoch in epochs],
        total_seconds=seconds,
        batches=batches,
        samples=samples,
        epoch_seconds_mean=_ratio(seconds, len(times)),
        epoch_seconds_min=min(times, default=None),
        epoch_seconds_max=max(times, default=None),
        epoch_seconds_std=statistics.stdev(times) if len(times) > 1 else None,
        batch_seconds_mean=_ratio(seconds, batches),
        ips=_ratio(samples, seconds),
        ms_per_sample=_ratio(1000 * seconds, samples),
        vram_mb=memory.get("vram_mb"),
        peak_vram_mb=memory.get("peak_vram_mb"),
        allocated_mb=memory.get("allocated_mb"),
        peak_allocated_mb=memory.get("peak_allocated_mb"),
        hardware=hardware,
    )


def _ratio(above: float, below: float) -> float | None:
    return above / below if above > 0 and below > 0 else None


def _shown(value: float | None, decimals: int, scale: float = 1) -> str:
    return "-" if value is None else f"{value * scale:.{decimals}f}"


def describe(summary: Summary) -> str:
    hardware, epochs = summary["hardware"], summary["epochs"]
    each = " ".join(_shown(epoch["seconds"], 3) for epoch in epochs)
    spread = (
        f"mean {_shown(summary['epoch_seconds_mean'], 3)}, min {_shown(summary['epoch_seconds_min'], 3)}, "
        f"max {_shown(summary['epoch_seconds_max'], 3)}, deviation {_shown(summary['epoch_seconds_std'], 3)}"
    )
    gpu = hardware["gpus"][0]["name"] if hardware["gpus"] else "no GPU"
    rows = {
        "counted": f"epochs {len(epochs)}, batches {summary['batches']}, samples {summary['samples']}",
        "each epoch, s": each or "-",
        "epoch, s": spread,
        "batch, ms": _shown(summary["batch_seconds_mean"], 3, 1000),
        "samples/s": _shown(summary["ips"], 1),
        "ms a sample": _shown(summary["ms_per_sample"], 4),
        "VRAM, MiB": f"now {_shown(summary['vram_mb'], 0)}, peak {_shown(summary['peak_vram_mb'], 0)}",
        "hardware": f"{gpu}, {hardware['cpu'] or 'an unknown CPU'}, usable cores {hardware['usable_cores']}",
    }
    return "\n".join([f"Benchmark: {summary['name']}", *(f"  {name:<15}{row}" for name, row in rows.items())])
