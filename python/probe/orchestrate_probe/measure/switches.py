"""Reads and sets the frameworks' own switches for gradient accumulation and activation checkpointing."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .. import hooks
from .shield import replace, shielded

# transformers 5.23 renamed the option, and keeps both.
_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")


class Checkpointing:
    """Turns checkpointing on and off in a Hugging Face model that is being trained."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._layers: list[Any] = []

    @staticmethod
    def is_offered(model: Any) -> bool:
        return getattr(model, "supports_gradient_checkpointing", False) is True

    def layers_on(self) -> list[Any]:
        return [it for it in self._model.modules() if getattr(it, "gradient_checkpointing", False) is True]

    def turn(self, on: bool) -> None:
        """The layers that the script chose, and its options for them, come back as they were."""
        self._layers = self._layers or self.layers_on()
        if on and not self._layers:
            name = next(name for name in _CHECKPOINTING if hasattr(self._model, f"{name}_enable"))
            getattr(self._model, f"{name}_enable")({"use_reentrant": False})
        for layer in self._layers:
            layer.gradient_checkpointing = on


class Switches:
    def __init__(self, tell: Callable[..., None]) -> None:
        # The trial's `accumulate` and `checkpointing`, where it has any.
        self.forced: Mapping[str, Any] = {}
        self.checkpointing: Checkpointing | None = None
        self.is_checkpointing: bool | None = None
        self._tell = tell
        # What the script gave its framework, and the most that a step has accumulated.
        self._declared: int | None = None
        self._observed = 0
        self._steps = self._previous = 0

    @property
    def own_accumulation(self) -> int:
        if self._declared is not None and self._declared > 1:
            return self._declared
        is_forced = self._declared is not None and self._observed == self.forced.get("accumulate")
        return 1 if is_forced else self._observed

    def step_accumulated(self, batches: int) -> None:
        """The first step, or an epoch's last, may have fewer batches than the rest.

        An epoch's first may have more, left over from the one before. So later on, a count must repeat.
        """
        is_usual = self._steps < 2 or batches == self._previous
        self._steps, self._previous = self._steps + 1, batches
        if is_usual and batches > self._observed:
            self._observed = batches
            self._tell(accumulate=batches, own_accumulate=self.own_accumulation)

    def accumulation_for(self, own: int) -> int:
        """Notes a framework's own accumulation, and returns the one for it to use."""
        if self._declared is None:
            self._declared = own
            self._tell(own_accumulate=own if own > 1 else None)
        return int(self.forced.get("accumulate", own))

    def trainer_starts(self, trainer: Any) -> None:
        args = trainer.args
        args.gradient_accumulation_steps = self.accumulation_for(args.gradient_accumulation_steps)
        if not Checkpointing.is_offered(trainer.model):
            return
        names = [name for name in _CHECKPOINTING if hasattr(args, name)]
        own, checkpointing = bool(getattr(args, names[0])), Checkpointing(trainer.model)
        if checkpointing.layers_on() and not own:
            # The script turned it on by itself, so the Trainer's option is not the switch.
            self._tell(checkpointing=True)
            return
        on = bool(self.forced.get("checkpointing", own))
        for name in names:
            setattr(args, name, on)
        if not on:
            Checkpointing(trainer.model).turn(False)
        self.checkpointing, self.is_checkpointing = checkpointing, on
        self._tell(checkpointing=on)


def install(switches: Callable[[], Switches]) -> None:
    @shielded
    def in_trainer(module: Any) -> None:
        train, starts = module.Trainer.train, shielded(Switches.trainer_starts)

        @replace(module.Trainer, "train")
        def _train(self: Any, *args: Any, **kwargs: Any) -> Any:
            starts(switches(), self)
            return train(self, *args, **kwargs)

    def setting(attribute: str) -> Callable[..., Any]:
        def set_accumulation(owner: Any) -> None:
            setattr(owner, attribute, switches().accumulation_for(getattr(owner, attribute)))

        return shielded(set_accumulation)

    @shielded
    def in_accelerate(module: Any) -> None:
        """Its setting has an effect only on a loop that calls `accumulate`."""
        accumulate, starts = module.Accelerator.accumulate, setting("gradient_accumulation_steps")

        @replace(module.Accelerator, "accumulate")
        def _accumulate(self: Any, *models: Any) -> Any:
            starts(self)
            return accumulate(self, *models)

    @shielded
    def in_lightning(module: Any) -> None:
        fit, starts = module.Trainer.fit, setting("accumulate_grad_batches")

        @replace(module.Trainer, "fit")
        def _fit(self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            if getattr(model, "automatic_optimization", False):
                starts(self)
            return fit(self, model, *args, **kwargs)

    hooks.when_imported("transformers.trainer", in_trainer)
    hooks.when_imported("accelerate.accelerator", in_accelerate)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        hooks.when_imported(f"{package}.trainer.trainer", in_lightning)
