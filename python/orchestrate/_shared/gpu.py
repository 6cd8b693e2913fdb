"""The GPU as torch sees it. Nothing here imports torch, starts CUDA or resets a counter."""

from __future__ import annotations

import sys
from typing import Any

MIB = 1 << 20


def cuda() -> Any:
    """`torch.cuda`, if the program has started it."""
    module: Any = getattr(sys.modules.get("torch"), "cuda", None)
    return module if module is not None and module.is_initialized() else None


def devices() -> list[int]:
    """The GPUs on which the program has held memory, fullest first. Touching another would open a context."""
    if (module := cuda()) is None:
        return []
    peaks = {index: module.max_memory_reserved(index) for index in range(module.device_count())}
    return sorted((index for index, peak in peaks.items() if peak), key=lambda index: -peaks[index])


def fullest() -> int | None:
    return next(iter(devices()), None)


def synchronize() -> None:
    for device in devices():
        cuda().synchronize(device)


def memory_now() -> dict[str, float]:
    """What the allocator and the program's tensors hold on the fullest GPU."""
    if (device := fullest()) is None:
        return {}
    held = {"vram_mb": cuda().memory_reserved(device), "allocated_mb": cuda().memory_allocated(device)}
    return {key: round(size / MIB, 1) for key, size in held.items()}


def cap_mb(device: int) -> float | None:
    """The limit that the program has set on its allocator."""
    try:
        share: float = cuda().get_per_process_memory_fraction(device)
    except (AttributeError, RuntimeError):
        # Older releases of torch cannot be asked, nor can an allocator of the program's own.
        return None
    return round(share * cuda().get_device_properties(device).total_memory / MIB, 1) if share < 1 else None


class Peaks:
    """The protocol's memory keys. They only rise, even if the program resets torch's own peaks."""

    def __init__(self) -> None:
        self._highest: dict[str, float] = {}

    def read(self, device: int | None = None) -> dict[str, float]:
        """Of `device`, or else of the fullest GPU."""
        if device is None and (device := fullest()) is None:
            return self._highest
        stats = cuda().memory_stats_as_nested_dict(device)
        now = {
            "peak_vram_mb": round(stats["reserved_bytes"]["all"]["peak"] / MIB, 1),
            "peak_allocated_mb": round(stats["allocated_bytes"]["all"]["peak"] / MIB, 1),
            "total_vram_mb": round(cuda().get_device_properties(device).total_memory / MIB, 1),
            "alloc_retries": stats.get("num_alloc_retries", 0),
        }
        if split := stats.get("inactive_split_bytes"):
            now["peak_fragmented_mb"] = round(split["all"]["peak"] / MIB, 1)
        if cap := cap_mb(device):
            now["vram_cap_mb"] = cap
        self._highest = {key: max(value, self._highest.get(key, 0)) for key, value in now.items()}
        return self._highest
