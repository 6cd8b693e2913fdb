"""Knows the batch that the model trains on, where that is not the batch that the loader moves."""

from __future__ import annotations

from typing import Any

from .. import hooks
from . import batches
from .passes import Pass
from .shield import replace, shielded

# Regrouping shows after so many further batches of the loader. It is looked for over so many updates.
_FETCHES, _MOST_UPDATES = 2, 300
# A list of no more items than this is as likely to hold the parts of a batch as its samples.
_MOST_PARTS = 3


class ModelBatch:
    # The arguments of the Hugging Face Trainer that is training.
    trainer: Any = None

    def __init__(self) -> None:
        # The shapes of the model's input, at its last call before the first update.
        self.shapes: list[Any] = []
        # The lengths of the lists in that input, and the first dimensions of what any module got.
        self._lengths: list[int] = []
        self._inner: dict[int, None] = {}
        # The model's batch, if the script cuts or joins the loader's batches to make it.
        self.regrouped: int | None = None
        # After each of the first optimizer's updates: the batches fetched and the backward passes so far.
        self._history: list[tuple[int, int]] = []
        self._watched: tuple[int, int] | None = None
        self._is_settled = False

    def module_called(self, inputs: Any, is_model: bool) -> None:
        shapes = [it.shape for it in batches.arrays(inputs, []) if it.shape]
        self._inner.update(dict.fromkeys(shape[0] for shape in shapes[:1]))
        if is_model:
            self.shapes = shapes
            self._lengths = [len(it) for it in inputs if isinstance(it, list) and len(it) > _MOST_PARTS]

    def sizes(self) -> list[int]:
        """What the batch may be, going by the inputs alone. The likeliest comes first.

        The model may take a list of samples, have time come first, or get its input by keyword.
        """
        dimensions = [shape[at] for at in (0, 1) for shape in self.shapes if at < len(shape)]
        return list(dict.fromkeys([*self._lengths, *dimensions, *self._inner]))

    def devices_and_repeats(self, source: Pass) -> tuple[int, int]:
        """The Trainer's loader carries a batch for each GPU of DataParallel, and GRPO's for several steps."""
        own, trainer = source.role.own["batch_size"], self.trainer
        if trainer is None or not own or own % trainer.train_batch_size:
            return 1, 1
        return (
            trainer.train_batch_size // trainer.per_device_train_batch_size,
            own // trainer.train_batch_size,
        )

    def of(self, source: Pass, delivered: int) -> int:
        devices, repeats = self.devices_and_repeats(source)
        return self.regrouped or max(1, delivered // (devices * repeats))

    def is_the_loaders(self, source: Pass) -> bool:
        return self.regrouped is None and self.devices_and_repeats(source) == (1, 1)

    def updated(self, optimizer: Any, source: Pass, backwards: int, delivered: int) -> bool:
        """Says whether this update has shown that the script regroups its batches.

        An input's first dimension may as well be two views of each sample, or time. So it counts only if the
        updates are out of step with the loader, and the loader's samples add up to it.
        """
        self._watched = self._watched or (id(optimizer), id(source))
        if self._is_settled or self._watched != (id(optimizer), id(source)):
            return False
        if not self.shapes or any(delivered in shape[:2] for shape in self.shapes):
            self._is_settled = True
            return False
        history = self._history
        history.append((source.fetched, backwards + (history[-1][1] if history else 0)))
        fetches, passes = (last - first for first, last in zip(history[0], history[-1]))
        if fetches < _FETCHES and len(history) < _MOST_UPDATES:
            return False
        self._is_settled = True
        size, is_in_step = self.shapes[0][0], len(history) - 1 <= fetches <= passes
        if not is_in_step and abs(fetches * delivered - passes * size) < delivered:
            self.regrouped = size
        return self.regrouped is not None


def watch_trainer() -> None:
    def watch(module: Any) -> None:
        train = module.Trainer.train

        @replace(module.Trainer, "train")
        def _train(self: Any, *args: Any, **kwargs: Any) -> Any:
            ModelBatch.trainer = self.args
            return train(self, *args, **kwargs)

    hooks.when_imported("transformers.trainer", shielded(watch))
