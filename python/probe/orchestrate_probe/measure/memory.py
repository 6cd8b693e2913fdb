"""Reads the CUDA allocator's figures. Never starts CUDA itself."""

from __future__ import annotations

from typing import Any

import torch

_MIB = 1 << 20


def current_gpu() -> Any:
    """The GPU on which the script has reserved most, for use until an optimizer shows which one trains."""
    if not torch.cuda.is_initialized():
        return None
    peaks = [torch.cuda.max_memory_reserved(index) for index in range(torch.cuda.device_count())]
    return torch.device("cuda", peaks.index(max(peaks))) if any(peaks) else None


def allocated_mb() -> float | None:
    """What the script's tensors hold on the GPU now."""
    device = current_gpu()
    return None if device is None else round(float(torch.cuda.memory_allocated(device)) / _MIB, 1)


class Peaks:
    """The protocol's memory keys. They only rise, even if the script resets torch's own peaks."""

    def __init__(self) -> None:
        self._highest: dict[str, float] = {}

    def read(self, device: Any) -> dict[str, float]:
        if device is None:
            return {}
        stats = torch.cuda.memory_stats_as_nested_dict(device)
        now = {
            "peak_vram_mb": round(stats["reserved_bytes"]["all"]["peak"] / _MIB, 1),
            "peak_allocated_mb": round(stats["allocated_bytes"]["all"]["peak"] / _MIB, 1),
            "total_vram_mb": round(torch.cuda.get_device_properties(device).total_memory / _MIB, 1),
            "alloc_retries": stats.get("num_alloc_retries", 0),
        }
        self._highest = {key: max(value, self._highest.get(key, 0)) for key, value in now.items()}
        return self._highest

    def forget(self, device: Any) -> None:
        """Starts again, after steps that ran at another batch size than the trial's."""
        if device is not None:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
        self._highest = {}
