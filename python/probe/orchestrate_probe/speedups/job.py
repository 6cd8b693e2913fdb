"""What the first steps show of the job: its models, its optimizers and its training loader."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..diagnosis import names
from ..measure import batches
from ..measure.passes import Pass
from ..measure.shield import replace, shielded
from .frameworks import Frameworks
from .models import Model, called_by_script, users_frame, watch_calls
from .precision import AutocastWatch

# By then a script that trains several models has called and updated each.
WATCHED_STEPS = 3


class Job:
    def __init__(self, framework_options: Mapping[str, Mapping[str, Any]]) -> None:
        self.models: list[Model] = []
        self.optimizers: list[Any] = []
        self.frameworks = Frameworks(framework_options)
        # Called when a model or an optimizer is found, before it first runs.
        self.found: Callable[[], object] = bool
        # Outside a tryout: the code that the user is told to add.
        self.added_code = ""
        # These are known in a tryout only. `source` is the pass of the training loader, if there is just one.
        self.is_tryout = False
        self.source: Pass | None = None
        self.waits_for_data = False
        # The parts of an epoch that starting its loader takes, and of the tokens that are padding.
        self.restart_share = self.padding_share = 0.0
        self._shapes: dict[int, deque[Any]] = {}
        self._built_at: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._autocast = AutocastWatch()
        self._stop_watching_calls = watch_calls(self._called)
        self._watch_optimizers()

    def stop_watching(self) -> None:
        self._autocast.stop()
        self._stop_watching_calls()
        self._update_hook.remove()

    @property
    def device(self) -> Any:
        devices = [parameter.device for parameter in self.parameters()]
        return next((it for it in devices if it.type == "cuda"), torch.device("cpu"))

    @property
    def on_gpu(self) -> bool:
        return bool(self.device.type == "cuda")

    @property
    def is_mixed_precision(self) -> bool:
        halves = (torch.float16, torch.bfloat16)
        return self._autocast.is_used or any(it.dtype in halves for it in self.parameters())

    @property
    def shapes_vary(self) -> bool:
        """One other shape may be that of an epoch's last batch."""
        return any(len(set(shapes)) == WATCHED_STEPS for shapes in self._shapes.values())

    @property
    def has_one_shape(self) -> bool:
        """Texts may all be cut to one length for a while, and then differ."""
        holds_text = self.source is None or self.source.holds_text
        return not holds_text and all(len(set(shapes)) == 1 for shapes in self._shapes.values())

    def parameters(self) -> list[Any]:
        held = [it for optimizer in self.optimizers for it in parameters_of(optimizer)]
        used = [it for model in self.models for it in model.module.parameters()]
        return list({id(it): it for it in used + held}.values())

    def modules(self) -> Iterator[Any]:
        for model in self.models:
            yield from model.module.modules()

    def models_with(self, kinds: Any) -> list[Model]:
        return [it for it in self.models if any(isinstance(layer, kinds) for layer in it.module.modules())]

    def note_built(self, thing: Any) -> None:
        """An optimizer, or a loader's role, which a framework's rebuilt copy shares."""
        if frame := users_frame():
            self._built_at.setdefault(thing, names.place(frame))

    def place_of(self, optimizer: Any) -> str | None:
        return self._built_at.get(optimizer)

    @property
    def loader_place(self) -> str | None:
        return self._built_at.get(self.source.role) if self.source else None

    def _called(self, module: Any, inputs: Any) -> None:
        model, caller = called_by_script(module)
        if next(model.parameters(), None) is None or isinstance(model, torch.jit.ScriptModule):
            return
        shapes = self._shapes.setdefault(id(module), deque(maxlen=WATCHED_STEPS))
        shapes.append(tuple(it.shape for it in batches.arrays(inputs, [])))
        known = next((it for it in self.models if it.called is model), None)
        if known is None:
            self.models.append(Model(model, caller, skips_call=model is not module))
            self.found()
        elif torch.is_grad_enabled():
            # Its first call may have been an evaluation.
            known.note_caller(caller)

    def _watch_optimizers(self) -> None:
        construct, built = torch.optim.Optimizer.__init__, shielded(self.note_built)

        @replace(torch.optim.Optimizer, "__init__")
        def _construct(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            construct(optimizer, *args, **kwargs)
            built(optimizer)

        @shielded
        def updates(optimizer: Any, *_: Any) -> None:
            if optimizer not in self.optimizers:
                self.optimizers.append(optimizer)
                self.found()

        self._update_hook = register_optimizer_step_pre_hook(updates)


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
