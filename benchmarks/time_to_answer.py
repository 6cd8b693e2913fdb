"""How soon `grid`, `tune` and two other tuners answer on four jobs, and how good each answer is.

    python benchmarks/time_to_answer.py --photos DIR --out DIR [--jobs gpt,tiny] [--tuners tune,lightning]

The truth is a long run of each pick and of the fastest cells, by answer/truth.py. The usual method's time
is computed, not run: for each of the 54 cells of the headline grid, a plain start and 400 steps at its
measured rate, or else at the rate that the loader's and the GPU's measured curves give it.
Whatever is in --out is reused, so the work can be split into parts. `pip install loadtune` first.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from answer.record import steps_of
from cli import command, trials

HERE = Path(__file__).resolve().parent / "answer"
# With the seconds of a turn in its long runs, and their rounds. A job that waits on its GPU needs few.
JOBS = {"loader-bound": (6, 6), "gpu-bound": (6, 2), "gpt": (4, 2), "tiny": (5, 4)}
OURS = ["grid", "tune"]
TUNERS = [*OURS, "lightning", "loadtune"]
Cell = tuple[int, int]


def likely_rate(measured: list[dict[str, Any]], batch: int, workers: int) -> float:
    """For a cell that was not measured. It errs on the fast side, which is against us."""
    unhindered = [(t["batch_size"], t["ips"] / (1 - (t["reader_ratio"] or 0))) for t in measured]
    nearest = min((size for size, _ in unhindered if size >= batch), default=0)
    gpu = max(rate for size, rate in unhindered if size == nearest or not nearest)
    starved = [t for t in measured if t["num_workers"] and (t["reader_ratio"] or 0) > 0.15]
    each = max((t["ips"] / t["num_workers"] for t in starved), default=float("inf"))
    return float(min(gpu, each * max(workers, 1)))


class Bench:
    """One job, and its folder of results."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.name, self.args, self.folder = name, args, args.out / name
        self.folder.mkdir(parents=True, exist_ok=True)

    def ask(self, tuner: str) -> Cell | None:
        job = [self.name, str(self.args.photos)]
        if tuner in OURS:
            script = ["--", sys.executable, HERE / "jobs.py", *job]
            words = command(f"{tuner} --fresh --format json --out", self.folder / tuner, *script)
            best = json.loads(subprocess.run(words, stdout=subprocess.PIPE).stdout)["best"]
            return (best["batch_size"], best["num_workers"]) if best else None
        words = [sys.executable, str(HERE / "peers.py"), tuner, *job]
        log = self.folder / f"{tuner}.log"
        with log.open("w") as out, contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(words, cwd=self.folder, stdout=out, stderr=out, timeout=self.args.peer_seconds)
        pick = re.search(r"^pick: (\d+) (\d+)$", log.read_text(), re.MULTILINE)
        if not pick:
            print(f"{tuner} made no pick for {self.name}: see {log}", file=sys.stderr)
        return (int(pick[1]), int(pick[2])) if pick else None

    def answer(self, tuner: str) -> tuple[float, Cell | None]:
        """The tuner's wall time and pick."""
        kept = self.folder / f"{tuner}.json"
        if not kept.exists():
            began, pick = time.monotonic(), self.ask(tuner)
            kept.write_text(json.dumps([time.monotonic() - began, pick]))
        seconds, pick = json.loads(kept.read_text())
        return seconds, pick and (pick[0], pick[1])

    def measured(self, tuners: list[str] = OURS) -> list[dict[str, Any]]:
        return [trial for tuner in tuners for trial in trials(self.folder / tuner) if trial["ips"]]

    def rates(self, tuners: list[str] = OURS) -> dict[Cell, float]:
        runs = defaultdict(list)
        for trial in self.measured(tuners):
            runs[trial["batch_size"], trial["num_workers"]].append(trial["ips"])
        return {cell: statistics.mean(rates) for cell, rates in runs.items()}

    def usual_seconds(self) -> float:
        measured, rates = self.measured(), self.rates()
        start = min(trial["startup_seconds"] for trial in measured if not trial["forked"])
        ooms = [trial["batch_size"] for trial in trials(self.folder / "tune") if trial["cause"] == "gpu_oom"]
        cells = [(8 << doublings, workers) for doublings in range(6) for workers in range(9)]
        fitting = [cell for cell in cells if all(cell[0] < batch for batch in ooms)]
        steps = sum(400 * cell[0] / (rates.get(cell) or likely_rate(measured, *cell)) for cell in fitting)
        return float(len(cells) * start + steps)

    def truth(self) -> dict[Cell, list[float]]:
        """The rate in each turn of each long run so far."""
        kept, turns = self.folder / "truth.jsonl", defaultdict(list)
        for turn in map(json.loads, kept.read_text().splitlines() if kept.exists() else []):
            turns[tuple(turn["cell"])].append(turn["samples"] / turn["seconds"])
        return dict(turns)

    def run_long(self, cells: set[Cell], rounds: int) -> None:
        if named := [f"{batch},{workers}" for batch, workers in sorted(cells - self.truth().keys())]:
            words = [HERE / "truth.py", self.name, self.args.photos, JOBS[self.name][0], rounds, *named]
            with (self.folder / "truth.jsonl").open("a") as out:
                subprocess.run([sys.executable, *map(str, words)], stdout=out, check=True)

    def check(self, tuner: str, pick: Cell) -> None:
        """Long runs come straight after the answer, since a machine's speed drifts."""
        if tuner not in OURS:
            self.run_long({pick}, 1)
            return
        rates = self.rates([tuner])
        fastest = sorted(rates, key=rates.__getitem__, reverse=True)
        rivals = fastest[: 3 if tuner == "grid" else 2]
        self.run_long({pick, *rivals}, self.args.truth_rounds or JOBS[self.name][1])
        # In case it misjudged them: its best cells at half and at twice the batch of its fastest.
        beside = {next((c for c in fastest if c[0] == fastest[0][0] * by), pick) for by in (0.5, 2)}
        self.run_long(beside, 1)

    def verdict(self, tuner: str, pick: Cell) -> str:
        """The pick's true rate, and its share of the best, with a standard error from the rounds."""
        truth = self.truth()
        if tuner == "grid":
            # A grid can only answer from its own cells.
            own_cells = self.rates([tuner])
            truth = {cell: rates for cell, rates in truth.items() if cell in own_cells}
        own, best = truth[pick], max(truth.values(), key=statistics.mean)
        verdict = f"{statistics.mean(own):,.0f} | {statistics.mean(own) / statistics.mean(best):.1%}"
        if own is best or len(own) != len(best) or len(own) < 2:
            return verdict
        error = statistics.stdev(a / b for a, b in zip(own, best)) / len(own) ** 0.5
        return f"{verdict} ±{error:.1%}"

    def rows(self, tuners: list[str]) -> Iterator[str]:
        for tuner in sorted(tuners, key=TUNERS.index):
            if pick := self.answer(tuner)[1]:
                self.check(tuner, pick)
        usual = self.usual_seconds()
        for tuner in tuners:
            seconds, pick = self.answer(tuner)
            rate = f"{pick[0]}, {pick[1]} | {self.verdict(tuner, pick)}" if pick else "none | |"
            timing = f"{seconds:.0f} s | {usual / seconds:.1f}"
            yield f"| {self.name} | {usual:.0f} s | {tuner} | {timing} | {rate} |"


def time_spent(run: Path) -> str:
    """A table row of the run's trials, and their seconds by phase."""
    stored, phases = trials(run), [0.0] * 4
    for trial in stored:
        ends = [step["t"] for step in steps_of(run / f"trials/{trial['id']}.json")]
        marks = [trial["wall_seconds"]] * 4
        if trial["ips"]:
            steps = (0, trial["warmup_steps"] - 1, -1)
            marks[:3] = (trial["startup_seconds"] + ends[step] - ends[0] for step in steps)
        phases = [spent + mark - before for spent, mark, before in zip(phases, marks, [0, *marks])]
    return f"| {run.parent.name} | {run.name} | {len(stored)} |" + "".join(f" {s:.0f} s |" for s in phases)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--jobs", default=",".join(JOBS))
    parser.add_argument("--tuners", default=",".join(TUNERS), help="grid runs on the loader-bound job only")
    parser.add_argument("--truth-rounds", type=int, help="of the long runs, in place of the job's own")
    parser.add_argument(
        "--peer-seconds", type=float, default=300, help="after which another tuner has no pick"
    )
    args = parser.parse_args()
    jobs, tuners = args.jobs.split(","), args.tuners.split(",")
    if not set(jobs) <= set(JOBS) or not set(tuners) <= set(TUNERS) or "tune" not in tuners:
        parser.error(
            f"the jobs are {', '.join(JOBS)}; the tuners are {', '.join(TUNERS)}, and tune is needed"
        )
    print(
        "| Job | Usual method | Tuner | Time | Times less than usual | Pick | Its true rate | Of the best |"
    )
    print("|---|--:|---|--:|--:|---|--:|--:|")
    for job in jobs:
        chosen = [tuner for tuner in tuners if tuner != "grid" or job == "loader-bound"]
        print("\n".join(Bench(job, args).rows(chosen)), flush=True)
    print("\n| Job | Command | Trials | Until the first step | Warm-up | Measuring | Ending |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for job in jobs:
        for run in sorted((args.out / job).glob("*/run.json")):
            print(time_spent(run.parent))


if __name__ == "__main__":
    main()
