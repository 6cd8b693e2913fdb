"""Compares a step with speed-ups against plain steps from the same weights, batch and random state.

It measures, and the parent judges. The steps are the script's own, but update nothing.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .. import torch_internals
from ..measure import batches
from .job import Job, parameters_of
from .models import Forward
from .state import Start, nudged_weights, without_dropout
from .switch import Switch

# So many of a tensor's values stand for it.
_VALUES = 1 << 16
# One nudge, or one other seed, might give the same loss by luck. So a yardstick is the largest of these.
_DRAWS = (1, 2, 3)
# JSON has no infinity, which is how far a NaN lies from a number.
_UNLIKE = 1e9


class Seen(NamedTuple):
    """What one step computed. Each value is weighted by the root of the number that it stands for."""

    loss: list[Any]
    outputs: list[Any]
    gradients: list[Any]


Difference = dict[str, float]


class Comparer:
    def __init__(self, job: Job, latest_loss: Callable[[], Any]) -> None:
        self._job, self._latest_loss = job, latest_loss
        self._start: Start | None = None
        # A plain step and its yardsticks, with dropout and without.
        self._plain: dict[bool, tuple[Seen, dict[str, Difference]]] = {}
        self._is_compiled = torch_internals.compiled_graphs() > 0
        self._first_seconds = 0.0

    def compare(
        self, turn: Callable[[list[Switch]], None], chosen: list[Switch]
    ) -> Generator[None, None, dict[str, Any]]:
        """Yields before each step that it needs.

        A GPU draws other dropout masks for other types and layouts, so dropout is off. Compiled code would
        have to be compiled again for that, and is held against plain steps with other seeds instead.
        """
        keeps_dropout = self._is_compiled or any(switch.maths == "redraws" for switch in chosen)
        with contextlib.nullcontext() if keeps_dropout else without_dropout(self._job.modules()):
            if keeps_dropout not in self._plain:
                turn([])
                self._plain[keeps_dropout] = yield from self._plain_steps(keeps_dropout)
            plain, yardsticks = self._plain[keeps_dropout]
            # New kernels need memory outside the allocator, whose cache the other switches may have filled.
            torch.cuda.empty_cache()
            turn(chosen)
            seen = yield from self._step()
        return {"switched": _difference(seen, plain), "first_seconds": self._first_seconds, **yardsticks}

    def _plain_steps(self, reseeds: bool) -> Generator[None, None, tuple[Seen, dict[str, Difference]]]:
        plain = yield from self._step()
        yardsticks = {"repeated": _difference((yield from self._step()), plain)}
        yardsticks["nudged"] = yield from self._largest(plain, [self._step(nudge=it) for it in _DRAWS])
        if reseeds:
            yardsticks["reseeded"] = yield from self._largest(plain, [self._step(seed=it) for it in _DRAWS])
        return plain, yardsticks

    @staticmethod
    def _largest(plain: Seen, steps: list[Generator[None, None, Seen]]) -> Generator[None, None, Difference]:
        found = []
        for step in steps:
            found.append(_difference((yield from step), plain))
        return {part: max(it.get(part, 0.0) for it in found) for part in found[0]}

    def _step(self, nudge: int = 0, seed: int = 0) -> Generator[None, None, Seen]:
        """Takes the step twice, as a script may prepare each batch during the step before."""
        start = self._start = self._start or Start(self._job)
        for is_first in (True, False):
            start.restore(seed)
            with nudged_weights(self._job.parameters() if nudge else [], nudge), self._listening() as seen:
                began = time.monotonic()
                yield
                if (loss := self._latest_loss()) is not None:
                    seen.loss.append(_sample(loss))
                if is_first:
                    self._first_seconds = time.monotonic() - began
        return seen

    @contextlib.contextmanager
    def _listening(self) -> Generator[Seen, None, None]:
        seen = Seen([], [], [])

        def take_gradients(optimizer: Any, *_: Any) -> None:
            for parameter in parameters_of(optimizer):
                if parameter.grad is not None and not parameter.grad.is_sparse:
                    seen.gradients.append(_sample(parameter.grad))
                # An optimizer passes over a parameter that has none.
                parameter.grad = None

        def with_outputs_taken(forward: Forward) -> Forward:
            def take_outputs(*args: Any, **kwargs: Any) -> Any:
                result = forward(*args, **kwargs)
                if not seen.outputs:
                    tensors = filter(torch.is_tensor, batches.arrays(result, []))
                    seen.outputs.extend(
                        _sample(it) for it in tensors if it.is_floating_point() and not it.is_sparse
                    )
                return result

            return take_outputs

        models = [] if self._is_compiled else self._job.models
        hook = register_optimizer_step_pre_hook(take_gradients)
        for model in models:
            model.wrap("numerics", with_outputs_taken)
        yield seen
        hook.remove()
        for model in models:
            model.wrap("numerics", None)


def _sample(tensor: Any) -> Any:
    values = (
        (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).detach().reshape(-1)
    )
    # An odd stride meets every column of a matrix whose width is a power of two.
    stride = values.numel() // _VALUES | 1
    return values[::stride].to("cpu", torch.float64) * math.sqrt(stride)


def _difference(seen: Seen, plain: Seen) -> Difference:
    """For each part that both steps have: the norm of the difference, over that of the plain step."""
    parts = zip(Seen._fields, seen, plain)
    return {name: _distance(ours, theirs) for name, ours, theirs in parts if ours and theirs}


def _distance(ours: Sequence[Any], theirs: Sequence[Any]) -> float:
    if [it.shape for it in ours] != [it.shape for it in theirs]:
        return _UNLIKE
    new, old = torch.cat(list(ours)), torch.cat(list(theirs))
    # A mask may put infinities into a model's outputs.
    counts = old.isfinite()
    gap = float((new[counts] - old[counts]).norm())
    distance = gap / max(float(old[counts].norm()), 1e-300)
    return min(distance, _UNLIKE) if counts.any() and not math.isnan(distance) else _UNLIKE
