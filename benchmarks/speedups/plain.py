"""Times a script without the probe, by the batches that it takes from its first DataLoader.

    python plain.py --out FILE -- SCRIPT|-m MODULE [ARGUMENTS]

Several can start and compile side by side. Each then creates FILE, empty, and waits to have --lock to itself.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import runpy
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

WARM_BATCHES = 24
# In this time the loader's queue loses the stock that it built up while the script waited.
SETTLE_SECONDS = 1.0


class Step(NamedTuple):
    samples: int
    seconds: float
    starts_epoch: bool


def size_of(batch: Any) -> int:
    return len(next(iter(batch.values() if isinstance(batch, dict) else batch)))


def rate(steps: list[Step]) -> float:
    """Over whole epochs, if the steps hold any."""
    starts = [at for at, it in enumerate(steps) if it.starts_epoch]
    if len(starts) > 1:
        steps = steps[starts[0] : starts[-1]]
    return sum(it.samples for it in steps) / sum(it.seconds for it in steps)


class Timer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.loader = args, None
        self.epochs = self.batches = 0
        self.lock: Any = None
        self.settled = float("inf")
        self.steps: list[Step] = []

    def timed(self, batches: Iterator[Any], last: float) -> Iterator[Any]:
        """Leaves out the time between two epochs, in which a script evaluates and saves."""
        self.epochs += 1
        for at, batch in enumerate(batches):
            yield batch
            now = time.monotonic()
            if last > self.settled:
                self.steps.append(Step(size_of(batch), now - last, at == 0))
            self.batches += 1
            if not self.lock and self.batches >= WARM_BATCHES and self.epochs > self.args.warm_epochs:
                self.wait()
            if sum(it.seconds for it in self.steps) > self.args.seconds:
                self.end()
            last = now

    def wait(self) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        self.args.out.touch()
        self.lock = self.args.lock.open("w")
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.settled = time.monotonic() + SETTLE_SECONDS

    def end(self) -> None:
        self.args.out.write_text(json.dumps({"rate": rate(self.steps), "steps": self.steps}))
        fcntl.flock(self.lock, fcntl.LOCK_UN)
        sys.exit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--lock", type=Path, default=Path("plain.lock"))
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--warm-epochs", type=int, default=0, help="for short epochs, or shapes that vary")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    timer, start = Timer(args), DataLoader.__iter__

    def start_timed(loader: Any) -> Any:
        if timer.loader is None:
            timer.loader = loader
        began = time.monotonic()
        return timer.timed(start(loader), began) if loader is timer.loader else start(loader)

    DataLoader.__iter__ = start_timed
    sys.path[0] = ""
    if args.command[0] == "-m":
        sys.argv = args.command[1:]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        sys.argv = args.command
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
