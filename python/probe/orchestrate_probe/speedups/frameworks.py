"""Knows whether a framework runs the training, and gives it the options that a user would."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from .. import hooks
from ..diagnosis import names
from ..measure.shield import replace, shielded
from . import edits
from .edits import Edit
from .models import users_frame

TRAINER, LIGHTNING = "TrainingArguments", "Trainer"


class Frameworks:
    def __init__(self, given: Mapping[str, Mapping[str, Any]]) -> None:
        """`given` holds the options to set, for each class that takes them."""
        # Of the one that trains.
        self.name: str | None = None
        self.trainer: Any = None
        self._given = given
        self._place: str | None = None
        self._reads_flags = False
        hooks.when_imported("transformers.training_args", shielded(self._watch_arguments))
        hooks.when_imported("transformers.trainer", shielded(self._watch_trainer))
        for package in ("lightning.pytorch", "pytorch_lightning"):
            hooks.when_imported(f"{package}.trainer.trainer", shielded(self._watch_lightning))

    def edit(self, options: Mapping[str, str]) -> Edit | None:
        """The framework's own among `options`, which hold a `name=value` for each."""
        if self.name is None or self.name not in options:
            return None
        if self._reads_flags:
            return edits.flag(options[self.name], self.name)
        return edits.argument(options[self.name], self.name, self._place)

    def _note_place(self) -> None:
        callers = [frame.f_code.co_name for frame in names.outwards(sys._getframe())]
        self._reads_flags = "parse_args_into_dataclasses" in callers
        self._place = (frame := users_frame()) and names.place(frame)

    def _watch_arguments(self, module: Any) -> None:
        finish = module.TrainingArguments.__post_init__

        @replace(module.TrainingArguments, "__post_init__")
        def _finish(arguments: Any, *args: Any) -> None:
            if self.name is None:
                self._note_place()
            vars(arguments).update(self._given.get(TRAINER, {}))
            finish(arguments, *args)

    def _watch_trainer(self, module: Any) -> None:
        self._watch_training(module.Trainer, "train", TRAINER)

    def _watch_lightning(self, module: Any) -> None:
        construct = module.Trainer.__init__

        @replace(module.Trainer, "__init__")
        def _construct(trainer: Any, *args: Any, **kwargs: Any) -> None:
            self._note_place()
            construct(trainer, *args, **{**kwargs, **self._given.get(LIGHTNING, {})})

        self._watch_training(module.Trainer, "fit", LIGHTNING)

    def _watch_training(self, owner: Any, method: str, name: str) -> None:
        train = getattr(owner, method)

        @replace(owner, method)
        def _train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
            self.name, self.trainer = name, trainer
            return train(trainer, *args, **kwargs)
