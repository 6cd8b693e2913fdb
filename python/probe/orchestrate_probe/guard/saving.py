"""Counts the time that this process spends writing checkpoints."""

from __future__ import annotations

import io
import sys
import time

from .patching import disguise, wrap_when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .patching import Function

_WRITERS = {
    "torch": ["save"],
    "torch.distributed.checkpoint": ["save"],
    "safetensors.torch": ["save_file", "save_model"],
    "transformers.modeling_utils": ["PreTrainedModel.save_pretrained"],
    "transformers.trainer": ["Trainer._save_checkpoint", "Trainer.save_model"],
    "accelerate.accelerator": ["Accelerator.save_state"],
    "lightning.pytorch.trainer.trainer": ["Trainer.save_checkpoint"],
    "pytorch_lightning.trainer.trainer": ["Trainer.save_checkpoint"],
}

_total = 0.0
_saving = False


def saving_seconds() -> float:
    return _total


def patch() -> None:
    for module, names in _WRITERS.items():
        wrap_when_imported(module, dict.fromkeys(names, _timed))


def _timed(save: Function) -> Function:
    def timed_save(*args: Any, **keys: Any) -> Any:
        global _total, _saving
        # A save in the background holds up no step, and one into memory is how tensors are pickled.
        if _saving or not _in_main_thread() or any(type(arg) is io.BytesIO for arg in args):
            return save(*args, **keys)
        _saving, began = True, time.perf_counter()
        try:
            return save(*args, **keys)
        finally:
            _saving = False
            _total += time.perf_counter() - began

    wrapper: Function = disguise(timed_save, save)
    return wrapper


def _in_main_thread() -> bool:
    threading = sys.modules.get("threading")
    return threading is None or threading.current_thread() is threading.main_thread()
