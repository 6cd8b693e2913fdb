"""Puts the job into the states from which its steps are compared."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .job import Job

# The bits that bf16 rounds away, or the last bit of a type that has no more. Each with integers of its size.
_LOW_BITS = {
    torch.float32: (torch.int32, 16),
    torch.float16: (torch.int16, 3),
    torch.bfloat16: (torch.int16, 1),
}
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")


class Start:
    """The weights that train and the buffers, as they are now. The copy is on the host."""

    def __init__(self, job: Job) -> None:
        trained = [it for it in job.parameters() if it.requires_grad]
        self._weights = [(it, it.detach().to("cpu", copy=True)) for it in trained]
        self._buffers = [
            (module, name, it.to("cpu", copy=True))
            for module in job.modules()
            for name, it in module.named_buffers(recurse=False)
        ]

    def restore(self, seed: int) -> None:
        # Through `data`, as a script with two optimizers may hold a graph that has yet to be used.
        for tensor, saved in self._weights:
            tensor.data.copy_(saved)
        for module, name, saved in self._buffers:
            if (buffer := getattr(module, name)).shape == saved.shape and buffer.is_contiguous():
                buffer.data.copy_(saved)
        torch.manual_seed(seed)
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed)


@contextlib.contextmanager
def nudged_weights(parameters: list[Any], seed: int) -> Iterator[None]:
    """Moves each weight by about a rounding to bf16. Flipping the same bits again undoes it, with no copy."""

    def flip_low_bits() -> None:
        for number, parameter in enumerate(it for it in parameters if it.dtype in _LOW_BITS):
            integers, bits = _LOW_BITS[parameter.dtype]
            values = parameter.data.view(integers)
            generator = torch.Generator(values.device).manual_seed(seed << 20 | number)
            values ^= torch.randint(
                1 << bits, values.shape, generator=generator, dtype=integers, device=values.device
            )

    flip_low_bits()
    yield
    flip_low_bits()


@contextlib.contextmanager
def without_dropout(modules: Iterable[Any]) -> Iterator[None]:
    """torch's functions do nothing, and layers that hand a rate to a kernel of their own have a rate of 0."""
    functional: Any = torch.nn.functional
    functions = {name: getattr(functional, name) for name in _DROPOUTS}
    rates = [
        (module, name, rate)
        for module in modules
        for name, rate in vars(module).items()
        if type(rate) is float and ("drop" in name or name == "p" and isinstance(module, torch.nn.Dropout))
    ]
    for name, function in functions.items():
        setattr(functional, name, functools.wraps(function)(lambda input, *_, **__: input))
    for module, name, _ in rates:
        setattr(module, name, 0.0)
    yield
    vars(functional).update(functions)
    for module, name, rate in rates:
        setattr(module, name, rate)
