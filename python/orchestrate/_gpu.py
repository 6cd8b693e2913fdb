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


def synchronize() -> None:
    for device in devices():
        cuda().synchronize(device)


class Memory:
    """The allocator's figures for the fullest GPU. The peaks outlast a reset of torch's own."""

    def __init__(self) -> None:
        self._figures: dict[str, float] = {}

    def read(self) -> dict[str, float]:
        for device in devices()[:1]:
            module, known = cuda(), self._figures
            peaks = {
                "peak_vram_mb": module.max_memory_reserved(device) / MIB,
                "peak_allocated_mb": module.max_memory_allocated(device) / MIB,
            }
            self._figures = {
                "vram_mb": module.memory_reserved(device) / MIB,
                "allocated_mb": module.memory_allocated(device) / MIB,
                "total_vram_mb": module.get_device_properties(device).total_memory / MIB,
                **{key: max(peak, known.get(key, 0)) for key, peak in peaks.items()},
            }
        return self._figures
