"""Compares the rate that `orchestrate` reports for one cell with that of a long run without the probe.

    python benchmarks/probe/accuracy.py --device cuda --scripts DIR

DIR holds three public scripts, unedited: examples/mnist/main.py and examples/imagenet/main.py from
pytorch/examples, and pytorch-image-models/train.py from huggingface/pytorch-image-models. The data is
generated. A plain run's rate comes from the times at which its own progress lines arrive.

On a GPU there is one before the grid and one after it, so that drift cancels and their difference shows
the machine's noise. Shared cores drift too fast for that. So on the CPU one long plain run has half the
cores and the grid the other half, and the rates of the same seconds are compared. Two plain processes can
still differ by a tenth, so --rounds repeats it all with new ones, and swaps the halves.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import random
import re
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
OWN_PROGRESS = r"progress (\d+) (\d+)"
# Port 0 gives each run a free one.
TORCHRUN = (
    "torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 "
    "--local-addr=127.0.0.1"
)


@dataclass
class Job:
    name: str
    # The script with its default batch and workers, which the probe must replace.
    command: list[str]
    batch: int
    workers: int
    # What gives the plain run the same cell.
    flags: str = "--batch {batch} --workers {workers}"
    # Matches the epoch and the position in it, which counts batches unless `counts_samples`.
    progress: str = OWN_PROGRESS
    counts_samples: bool = False
    ranks: int = 1


def jobs(device: str, scripts: Path, images: Path) -> list[Job]:
    gpu = device == "cuda"
    batch, workers, size = (64, 8, 224) if gpu else (8, 1, 64)

    def python(script: Path | str, arguments: str = "", *paths: Path) -> list[str]:
        return [sys.executable, str(script), *arguments.split(), *map(str, paths)]

    timm = "--model resnet50 --amp --amp-dtype bfloat16" if gpu else "--model resnet18"
    timm += f" --device {device} --img-size {size} --lr 0.01 --log-interval 4 --data-dir"
    return [
        # This script has no flag for its workers, and uses one on a GPU.
        Job(
            "mnist",
            python(scripts / "examples/mnist/main.py"),
            128,
            int(gpu),
            "--batch-size {batch}",
            r"Train Epoch: (\d+) \[(\d+)/",
            counts_samples=True,
        ),
        Job(
            "imagenet",
            python(scripts / "examples/imagenet/main.py", f"--lr 0.01 -p {4 if gpu else 1}", images),
            batch,
            workers,
            "-b {batch} -j {workers}",
            r"Epoch: \[(\d+)\]\[ *(\d+)/",
        ),
        Job(
            "timm",
            python(scripts / "pytorch-image-models/train.py", timm, images),
            batch,
            workers,
            "-b {batch} -j {workers}",
            r"Train: (\d+) \[ *(\d+)/",
        ),
        Job("lightning", python(HERE / "jobs/lightning_job.py", f"--size {size}", images), batch, workers),
        Job("trainer", python(HERE / "jobs/trainer_job.py", "" if gpu else "--layers 2 --length 64"), 16, 1),
        Job("torchrun", python("-m", TORCHRUN, HERE / "jobs/ranks_job.py"), 128, 0, ranks=2),
    ]


def write_mnist(folder: Path) -> None:
    """Random digits, in the files from which torchvision loads the real ones."""
    folder.mkdir(parents=True)
    for prefix, count in (("train", 240_000), ("t10k", 1_000)):
        images = struct.pack(">4i", 0x803, count, 28, 28) + random.randbytes(784_000) * (count // 1000)
        labels = struct.pack(">2i", 0x801, count) + bytes(random.choices(range(10), k=count))
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(labels)


def write_images(images: Path) -> None:
    """Links many classes to the same few photos, so that an epoch is long and the data quickly made."""
    photos = images.with_name("photos")
    writer = ROOT / "benchmarks/worker/photos.py"
    subprocess.run([sys.executable, writer, photos, "--count", "256"], check=True, stdout=sys.stderr)
    for split, classes in (("train", 200), ("val", 1)):
        (images / split).mkdir(parents=True)
        for number in range(classes):
            (images / split / f"{number:03}").symlink_to(photos)


def family(pid: int) -> list[int]:
    """A process and all below it. torchrun's ranks leave its process group."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [pid]
    for member in found:
        found += children.get(member, [])
    return found


class PlainRun:
    """A run without the probe. All start together, and each is frozen at its first step until its turn."""

    def __init__(self, job: Job, folder: Path, environment: dict[str, str]) -> None:
        self._job = job
        self._marks: list[tuple[float, int, int]] = []
        self._last_lines: deque[str] = deque(maxlen=3)
        self.settled = threading.Event()
        self._process = subprocess.Popen(
            [*job.command, *job.flags.format(batch=job.batch, workers=job.workers).split()],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            self._last_lines.append(line.strip())
            if match := re.search(self._job.progress, line):
                self._marks.append((time.monotonic(), int(match[1]), int(match[2])))
                if not self.settled.is_set():
                    self.signal(signal.SIGSTOP)
                    self.settled.set()
        self.settled.set()

    def signal(self, number: int) -> None:
        if self._process.poll() is None:
            for pid in family(self._process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def go_on(self, seconds: float) -> None:
        self.signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        # The GPU's utilisation looks back a second, and the next run must find it idle.
        self._process.wait()
        time.sleep(1)

    def rate(self, start: float, end: float = math.inf) -> float:
        """Samples a second between progress lines of the same epoch, which leaves evaluation out."""
        marks = [mark for mark in self._marks if start <= mark[0] <= end]
        spans = [(b[0] - a[0], b[2] - a[2]) for a, b in zip(marks, marks[1:]) if a[1] == b[1]]
        if not spans:
            raise RuntimeError("the plain run made no progress: " + " / ".join(self._last_lines))
        unit = self._job.ranks * (1 if self._job.counts_samples else self._job.batch)
        return unit * sum(done for _, done in spans) / sum(took for took, _ in spans)


# The best cell of a one-cell grid.
Grid = Callable[[], dict[str, Any]]
# The reported rate, two plain ones, and the one that it is held against.
Rates = tuple[float, float, float, float]


def between_two(runs: list[PlainRun], grid: Grid, args: argparse.Namespace) -> Rates:
    def alone(run: PlainRun) -> float:
        start = time.monotonic() + args.warm_up
        run.go_on(args.warm_up + args.seconds)
        run.end()
        return run.rate(start)

    before, reported, after = alone(runs[0]), grid()["ips"], alone(runs[1])
    return reported, before, after, (before + after) / 2


def beside_one(runs: list[PlainRun], grid: Grid, args: argparse.Namespace) -> Rates:
    (run,), start = runs, time.monotonic() + args.warm_up
    run.go_on(args.warm_up + args.seconds)
    best, ended = grid(), time.monotonic()
    run.end()
    meanwhile = run.rate(ended - best["measure_steps"] * best["avg_batch_cost"], ended)
    return best["ips"], run.rate(start), meanwhile, meanwhile


def one_round(chosen: list[Job], work: Path, args: argparse.Namespace, number: int) -> dict[str, Rates]:
    """The rates of each job that ran."""
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    cores, on_cpu = sorted(os.sched_getaffinity(0)), args.device == "cpu"
    halves = [cores[(number + side) % 2 : len(cores) // 2 * 2 : 2] if on_cpu else cores for side in (0, 1)]
    if on_cpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    count, method = (1, beside_one) if on_cpu else (2, between_two)
    os.sched_setaffinity(0, halves[0])
    runs = {job.name: [PlainRun(job, work / job.name, environment) for _ in range(count)] for job in chosen}
    every_run = [run for own in runs.values() for run in own]
    os.sched_setaffinity(0, halves[1])

    def grid(job: Job) -> dict[str, Any]:
        options = f"grid --batch {job.batch} --workers {job.workers} --timeout {args.timeout} --format json"
        out = args.out / f"{job.name}-{number}"
        command = [args.orchestrate, *options.split(), "--out", out, "--", *job.command]
        result = subprocess.run(command, cwd=work / job.name, env=environment, capture_output=True, text=True)
        if result.returncode != 0:
            raise RuntimeError(f"orchestrate exited with {result.returncode}: {result.stderr[-400:]}")
        return dict(json.loads(result.stdout)["best"])

    rates = {}
    try:
        deadline = time.monotonic() + args.timeout
        for run in every_run:
            if not run.settled.wait(max(0, deadline - time.monotonic())):
                run.signal(signal.SIGKILL)
        for job in chosen:
            try:
                rates[job.name] = method(runs[job.name], partial(grid, job), args)
                print(job.name, *(f"{rate:.1f}" for rate in rates[job.name]), file=sys.stderr, flush=True)
            except (OSError, RuntimeError, ValueError) as error:
                print(f"{job.name}: {error}", file=sys.stderr)
        return rates
    finally:
        os.sched_setaffinity(0, cores)
        for run in every_run:
            run.signal(signal.SIGKILL)


def compare(chosen: list[Job], work: Path, args: argparse.Namespace) -> bool:
    """Prints the table, and says whether all ran."""
    for job in chosen:
        (work / job.name).mkdir()
    rounds = [one_round(chosen, work, args, number) for number in range(args.rounds)]
    plain = "Plain, whole run | Same seconds" if args.device == "cpu" else "Plain, before | After"
    print(f"| Job | Batch, workers | Reported (samples/s) | {plain} | Error | Standard error |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for job in chosen:
        rates = [done[job.name] for done in rounds if job.name in done]
        figures = "failed | | | |"
        if rates:
            reported, first, second, truth = map(statistics.mean, zip(*rates))
            errors = [each[0] / each[3] for each in rates]
            doubt = f"{statistics.stdev(errors) / len(errors) ** 0.5:.1%}" if len(errors) > 1 else ""
            figures = (
                f"{reported:,.1f} | {first:,.1f} | {second:,.1f} | {reported / truth - 1:+.1%} | {doubt}"
            )
        print(f"| {job.name} | {job.batch}, {job.workers} | {figures} |")
    return all(len(done) == len(chosen) for done in rounds)


def main() -> int:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--scripts", type=absolute, help="the folder of public scripts")
    parser.add_argument("--jobs", help="some of mnist,imagenet,timm,lightning,trainer,torchrun")
    parser.add_argument("--seconds", type=float, default=15, help="of each plain run, apart from the grid")
    parser.add_argument("--rounds", type=int, default=1, help="each with new processes")
    parser.add_argument("--warm-up", type=float, default=3, help="seconds of each plain run to leave out")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for a start, or for a trial")
    parser.add_argument("--orchestrate", type=absolute, default=ROOT / "target/release/orchestrate")
    parser.add_argument("--out", type=absolute, help="a new folder in which to keep the runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        args.out = args.out or work / "runs"
        known = {job.name: job for job in jobs(args.device, args.scripts or work, work / "images")}
        default = [name for name, job in known.items() if job.ranks == 1 or args.device == "cpu"]
        names = args.jobs.split(",") if args.jobs else default
        if not set(names) <= set(known):
            parser.error(f"the jobs are {', '.join(known)}")
        if args.device == "cpu" and len(os.sched_getaffinity(0)) < 2:
            parser.error("on the CPU it takes two cores")
        if args.scripts is None and {"mnist", "imagenet", "timm"} & set(names):
            parser.error("mnist, imagenet and timm need --scripts")
        if "mnist" in names:
            write_mnist(work / "data/MNIST/raw")
        if {"imagenet", "timm", "lightning"} & set(names):
            write_images(work / "images")
        return 0 if compare([known[name] for name in names], work, args) else 1


if __name__ == "__main__":
    sys.exit(main())
