"""cuDNN times its kernels for each shape of convolution, where it would otherwise guess."""

from __future__ import annotations

import torch

from .. import edits
from ..edits import Edit
from ..frameworks import LIGHTNING
from ..switch import Switch

_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d, torch.nn.ConvTranspose2d)


class CudnnBenchmark(Switch):
    name = "cudnn_benchmark"
    round = 2
    options = {LIGHTNING: "benchmark=True"}
    _flipped: str | None = None

    def applies(self) -> bool:
        # Each new shape is timed anew, and a script that asks for the same results each time gets them.
        suits = not self.job.shapes_vary and not torch.backends.cudnn.deterministic
        return self.job.on_gpu and suits and bool(self.job.models_with(_CONVOLUTIONS))

    def is_on(self) -> bool:
        return bool(torch.backends.cudnn.benchmark)

    def turn(self, on: bool) -> None:
        """torch keeps its guesses under a key that holds two other flags, but not this one.

        So a tryout flips one of them too: TF32, which means nothing in half precision, or else the wish for
        deterministic kernels, which can only understate the gain.
        """
        cudnn = torch.backends.cudnn
        cudnn.benchmark = on
        if on and self.job.is_tryout:
            is_half = self.job.is_mixed_precision or any("bf16" in it.wrappers for it in self.job.models)
            self._flipped = "allow_tf32" if is_half else "deterministic"
        if self._flipped:
            setattr(cudnn, self._flipped, not getattr(cudnn, self._flipped))

    def own_edits(self) -> list[Edit]:
        return [edits.line("torch.backends.cudnn.benchmark = True")]
