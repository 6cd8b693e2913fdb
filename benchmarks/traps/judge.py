"""Plain runs and other finders on one trapped job: judge.py truth|peers NAME PICK FOLDER

Each writes FOLDER/NAME-truth.json or FOLDER/NAME-peers.json as it goes.
"""

from __future__ import annotations

import bisect
import fcntl
import gc
import itertools
import json
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import trapped

# As fine as the last step of `tune`: 16 even sizes to a doubling.
LADDER = sorted({size << shift for shift in range(1, 10) for size in range(1, 32)})
TURN_SECONDS, ROUNDS = 0.4, 6
TRAINERS_FIRST_BATCH = 512


def survives(name: str, batch: int) -> bool:
    """A whole epoch and its evaluation, with a new model and an empty cache."""
    gc.collect()
    torch.cuda.empty_cache()
    try:
        trapped.train(trapped.build(name), batch, 1)
    except torch.OutOfMemoryError:
        return False
    return True


def largest_survivor(name: str, low: int, high: int) -> int:
    """By bisection, where `low` is taken to survive."""
    sizes = [low, *(size for size in LADDER if low < size <= high)]
    first_death = bisect.bisect(sizes, False, lo=1, key=lambda size: not survives(name, size))
    return sizes[first_death - 1]


def rates(name: str, batches: list[int]) -> dict[int, list[float]]:
    """Samples a second in each turn, after three steps that are not timed. The turns go forwards and
    backwards. There is no cap, so no batch is slowed by the allocator's retries."""
    job = trapped.build(name, math.inf)
    optimizer = trapped.optimizer_of(job.model)
    turns: dict[int, list[float]] = {size: [] for size in batches}
    for size in [*batches, *reversed(batches)] * (ROUNDS // 2):
        loader = trapped.loaders(job, size)[0]
        endless = itertools.chain.from_iterable(itertools.repeat(loader))
        began = time.monotonic()
        for number, batch in enumerate(endless, -2):
            trapped.step(job.model, optimizer, batch)
            if number == 0 or number > 0 and time.monotonic() - began > TURN_SECONDS:
                torch.zeros(1, device=trapped.DEVICE).item()
                if number:
                    break
                began = time.monotonic()
        turns[size].append(number * size / (time.monotonic() - began))
    return turns


def truth(name: str, pick: int, save: Any) -> None:
    """The pick comes first, so that its run is that of a new process."""
    lives = survives(name, pick)
    save(survives=lives)
    # On the CPU nothing dies, so a rehearsal looks no further than the next size.
    highest = 4 * pick if trapped.DEVICE == "cuda" else min(size for size in LADDER if size > pick)
    largest = largest_survivor(name, pick if lives else pick // 4, highest)
    save(largest=largest)
    # Where the rate stops growing, the fastest survivor may lie between the two.
    between = [size for size in LADDER if pick < size < largest]
    middle = between[len(between) // 2 :][:1] if largest > 1.5 * pick else []
    # The rates are timed alone, once the caller has let go of this lock.
    with open(Path(sys.argv[4]) / "alone.lock") as lock:
        save(is_waiting=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        save(rates=rates(name, sorted({pick, *middle, largest})))


def by_lightning(name: str) -> int:
    import lightning
    from lightning.pytorch.tuner import Tuner

    job = trapped.build(name)

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.batch_size = job.model, 16

        def training_step(self, batch: Any, _index: int) -> Any:
            return trapped.loss_of(self.model, batch)

        def validation_step(self, batch: Any, _index: int) -> Any:
            return trapped.loss_of(self.model, batch)

        def configure_optimizers(self) -> Any:
            return trapped.optimizer_of(self.model)

        def train_dataloader(self) -> Any:
            return trapped.loaders(job, self.batch_size)[0]

        def val_dataloader(self) -> Any:
            return trapped.loaders(job, self.batch_size)[1]

    trainer = lightning.Trainer(devices=1, max_epochs=1, logger=False, enable_checkpointing=False)
    # On the CPU no OOM would stop it before the machine's memory did.
    limit = {} if trapped.DEVICE == "cuda" else {"max_trials": 1}
    return int(Tuner(trainer).scale_batch_size(Module(), init_val=16, **limit))


def by_trainer(name: str) -> dict[str, Any]:
    """It starts the training again after each OOM, so its batch is known only once an epoch has ended."""
    from transformers import Trainer, TrainerCallback, TrainingArguments

    job, starts = trapped.build(name), []

    class Starts(TrainerCallback):
        def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            starts.append((time.monotonic(), state.train_batch_size))

    class Plain(Trainer):
        def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
            return trapped.loss_of(model, inputs)

    arguments = TrainingArguments(
        tempfile.mkdtemp(),
        auto_find_batch_size=True,
        per_device_train_batch_size=TRAINERS_FIRST_BATCH,
        num_train_epochs=1,
        max_steps=-1 if trapped.DEVICE == "cuda" else 1,
        remove_unused_columns=False,
        save_strategy="no",
        disable_tqdm=True,
    )
    Plain(job.model, arguments, job.collate, job.train, callbacks=[Starts()]).train()
    return {"batch": starts[-1][1], "restarts": len(starts) - 1, "lost": starts[-1][0] - starts[0][0]}


def peers(name: str, _pick: int, save: Any) -> None:
    batch = by_lightning(name)
    save(lightning=batch)
    save(lightning_survives=survives(name, batch))
    # The Trainer has its own sampler, and its evaluation a batch of its own.
    if name in ("text", "audio", "graphs"):
        gc.collect()
        torch.cuda.empty_cache()
        save(trainer=by_trainer(name))


def main(task: str, name: str, pick: str, folder: str) -> None:
    known: dict[str, Any] = {}

    def save(**news: Any) -> None:
        known.update(news)
        (Path(folder) / f"{name}-{task}.json").write_text(json.dumps(known))

    {"truth": truth, "peers": peers}[task](name, int(pick), save)


if __name__ == "__main__":
    main(*sys.argv[1:])
