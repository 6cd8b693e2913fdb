"""Tells from the code that is training how long it goes on and whether it evaluates."""

from __future__ import annotations

import dis
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ..measure import guess

_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"}
_EVALUATES = re.compile(r"(\w+_)?(evaluat(e|ion)|validat(e|ion)|valid|val|eval|test)(_\w+)?")
_EVERY_FEW_STEPS = re.compile(r"(step|iter|\bit|\bi|idx|num)\w*(\s*\+\s*1\s*\))?\s*%(.*\n){0,3}.*(val|test)")


_EPOCHS = re.compile(r"((num|n|max|total)_?)?(train_)?epochs", re.IGNORECASE)
_FEWEST_EPOCHS, _USUAL_EPOCHS, _MOST_EPOCHS = 3, 20, 100


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def epochs_ahead() -> int:
    """How many epochs a worst batch must stand for: the script's own number, if a variable holds it."""
    found = []
    for frame in _frames():
        if not str(frame.f_globals.get("__name__")).startswith(("orchestrate_probe", "torch")):
            known = {**frame.f_globals, **guess.variables_of(frame)}
            holders = (known.get(name) for name in ("args", "config", "cfg", "opt", "self"))
            for names in (
                known,
                *(it if type(it) is dict else getattr(it, "__dict__", {}) for it in holders),
            ):
                counts = [value for name, value in names.items() if _EPOCHS.fullmatch(str(name))]
                found += [count for count in counts if type(count) in (int, float) and count > 0]
    return int(min(max(*found or [_USUAL_EPOCHS], _FEWEST_EPOCHS), _MOST_EPOCHS))


def _calls_evaluation(frame: FrameType) -> bool:
    names = {op.argval for op in dis.get_instructions(frame.f_code) if op.opname in _LOADS}
    known = {**frame.f_globals, **guess.variables_of(frame)}
    inline = {"eval", "train"} <= names and not names.isdisjoint({"no_grad", "inference_mode"})
    called = (name for name in names if callable(known.get(name)) or name in ("evaluate", "validate"))
    return inline or any(_EVALUATES.fullmatch(name) and "split" not in name for name in called)


class Signs:
    """Must be made inside the script's call for a batch."""

    def __init__(self) -> None:
        self.evaluates = self.by_steps = self.has_own_batch = self.counts_batches = False
        # Has the framework evaluate after its next step, and returns what undoes that.
        self.ask: Callable[[], Callable[[], object]] | None = None
        for frame in _frames():
            module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
            if module == "transformers.trainer":
                self._meet_trainer(guess.variables_of(frame)["self"])
            elif (
                module.endswith("lightning.trainer.trainer") or module == "lightning.pytorch.trainer.trainer"
            ):
                self._meet_lightning(guess.variables_of(frame)["self"])
            elif "-packages" not in path and not module.startswith("orchestrate_probe"):
                self.evaluates |= _calls_evaluation(frame)
                self.by_steps |= bool(_EVERY_FEW_STEPS.search("".join(linecache.getlines(path))))

    def _meet_trainer(self, trainer: Any) -> None:
        base: Any = sys.modules["transformers"].TrainerCallback

        class EvaluateNow(base):
            def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
                control.should_evaluate = True

        def ask() -> Callable[[], object]:
            trainer.add_callback(EvaluateNow)
            return lambda: trainer.remove_callback(EvaluateNow)

        self.has_own_batch = True
        if (getattr(trainer.args, "eval_strategy", None) or trainer.args.evaluation_strategy) != "no":
            self.evaluates, self.ask = True, ask

    def _meet_lightning(self, trainer: Any) -> None:
        def ask() -> Callable[[], object]:
            before = {name: getattr(trainer, name) for name in ("val_check_batch", "check_val_every_n_epoch")}
            vars(trainer).update(dict.fromkeys(before, 1))
            return lambda: vars(trainer).update(before)

        self.counts_batches = True
        if trainer.enable_validation:
            self.evaluates, self.ask = True, ask
