"""How soon `tune`, `grid` and two other tuners answer, and how good each answer is.

    python benchmarks/time_to_answer.py --photos DIR --out DIR [--jobs gpt,tiny] [--tuners tune,lightning]
        [--script 'vae=examples/vae/main.py --epochs 1000']

A `--script` is a further job. It runs in its own folder, and the other tuners cannot take it.
The truth is a long run of each pick and of its rivals, by answer/truth.py. The usual method's time
is computed, not run: for each of the 54 cells of the headline grid, a plain start and 400 steps at its
measured rate, or else at the rate that the loader's and the GPU's measured curves give it.
Whatever is in --out is reused, so the work can be split into parts. `pip install loadtune` first.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import shlex
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cli import command, trials

HERE = Path(__file__).resolve().parent / "answer"
JOBS = ["loader-bound", "gpu-bound", "gpt", "tiny"]
OURS = ["tune", "grid"]
TUNERS = [*OURS, "lightning", "loadtune"]
Cell = tuple[int, int]


def cell_of(row: dict[str, Any]) -> Cell:
    return row["batch_size"], row["num_workers"]


def likely_rate(measured: list[dict[str, Any]], batch: int, workers: int) -> float:
    """For a cell that was not measured. It errs on the fast side, which is against us."""
    unhindered = [(t["batch_size"], t["ips"] / (1 - (t["reader_ratio"] or 0))) for t in measured]
    nearest = min((size for size, _ in unhindered if size >= batch), default=0)
    gpu = max(rate for size, rate in unhindered if size == nearest or not nearest)
    starved = [t for t in measured if t["num_workers"] and (t["reader_ratio"] or 0) > 0.15]
    each = max((t["ips"] / t["num_workers"] for t in starved), default=float("inf"))
    return float(min(gpu, each * max(workers, 1)))


def ratio(turns: list[float], others: list[float]) -> str:
    """One cell's true rate over another's, with a standard error from the rounds."""
    words = f"{statistics.mean(turns) / statistics.mean(others):.1%}"
    if turns is others or len(turns) != len(others) or len(turns) < 2:
        return words
    return f"{words} ±{statistics.stdev(a / b for a, b in zip(turns, others)) / len(turns) ** 0.5:.1%}"


class Bench:
    """One job, and its folder of results."""

    def __init__(self, name: str, script: list[str], args: argparse.Namespace) -> None:
        self.name, self.script, self.args, self.folder = name, script, args, args.out / name
        self.cwd = self.folder if name in JOBS else Path(script[0]).parent
        self.folder.mkdir(parents=True, exist_ok=True)

    def report(self, tuner: str) -> Any:
        kept = self.folder / f"{tuner}-report.json"
        return json.loads(kept.read_text()) if kept.exists() else {"trials": [], "scouted": []}

    def ask(self, tuner: str) -> Cell | None:
        if tuner in OURS:
            words = command(f"{tuner} --fresh --format json --out", self.folder / tuner, "--", sys.executable)
            with (self.folder / f"{tuner}-report.json").open("w") as out:
                subprocess.run([*words, *self.script], cwd=self.cwd, stdout=out)
            best = self.report(tuner)["best"]
            return cell_of(best) if best else None
        words = [sys.executable, str(HERE / "peers.py"), tuner, *self.script[1:]]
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

    def measured(self, tuner: str) -> list[dict[str, Any]]:
        """Its cells and scouted settings, fastest first."""
        rows = [row for key in ("scouted", "trials") for row in self.report(tuner)[key] if row["ips"]]
        return sorted(rows, key=lambda row: -row["ips"])

    def start_seconds(self) -> float:
        """From the launch of a plain process to its first step, at best."""
        plain = [trial for trial in trials(self.folder / "tune") if not trial["forked"]]
        return float(min(trial["startup_seconds"] for trial in plain if trial["startup_seconds"]))

    def usual_seconds(self) -> float:
        measured = [row for tuner in OURS for row in self.measured(tuner)]
        rates = {cell_of(row): row["ips"] for row in measured}
        ooms = [trial["batch_size"] for trial in trials(self.folder / "tune") if trial["cause"] == "gpu_oom"]
        cells = [(8 << doublings, workers) for doublings in range(6) for workers in range(9)]
        fitting = [cell for cell in cells if all(cell[0] < batch for batch in ooms)]
        steps = sum(400 * cell[0] / (rates.get(cell) or likely_rate(measured, *cell)) for cell in fitting)
        return float(len(cells) * self.start_seconds() + steps)

    def truth(self) -> dict[Cell, list[float]]:
        """The rate in each turn of each long run so far."""
        kept, turns = self.folder / "truth.jsonl", defaultdict(list)
        for turn in map(json.loads, kept.read_text().splitlines() if kept.exists() else []):
            turns[tuple(turn["cell"])].append(turn["samples"] / turn["seconds"])
        return dict(turns)

    def run_long(self, close: set[Cell], distant: set[Cell]) -> None:
        """The close cells go forwards and then backwards, so that a machine whose speed drifts treats them
        alike. One turn does for the others. Batches rise, so that an OOM costs only the cells after it."""
        done = self.truth().keys()
        row = sorted(close - done)
        cells = [cell for n in range(self.args.truth_rounds) for cell in (row[::-1] if n % 2 else row)]
        cells += sorted(distant - close - done)
        if named := "/".join(f"{batch},{workers}" for batch, workers in cells):
            words = [HERE / "truth.py", self.folder / "truth.jsonl", self.args.truth_seconds, named]
            with (self.folder / "truth.log").open("a") as log:
                whole = [sys.executable, *map(str, words), *self.script]
                subprocess.run(whole, cwd=self.cwd, stdout=log, stderr=log)

    def contenders(self, tuner: str, pick: Cell) -> set[Cell]:
        """The pick, the script's own setting, and the fastest other cell that the tuner measured. In case it
        misjudged the rest: twice the batch where that may gain, or else half, with a few more workers."""
        report = self.report(tuner)
        others = [cell for cell in map(cell_of, self.measured(tuner)) if cell != pick]
        own = [cell_of(report["gain"]["baseline"])] if report["gain"] and report["gain"]["baseline"] else []
        fitting = [cell_of(row) for row in report["predictions"]] or others
        batches = [batch for batch, _ in fitting if batch <= 2 * pick[0]]
        # No batch helps a job that waits for its loader, and a large one takes long to measure.
        may_gain = max(batches, default=0) > pick[0] and report["bottleneck"] != "loader"
        batch = max(batches) if may_gain else max(pick[0] // 2, 1)
        workers = min(pick[1] + 2 + pick[1] // 4, max(report["plan"]["space"]["workers"]))
        return {pick, *own, *others[:1], (batch, workers)}

    def judged(self, tuner: str, pick: Cell) -> str:
        """The pick's true rate and share of the best, and whether our intervals hold the truth."""
        truth = self.truth()
        if pick not in truth:
            return "failed | | |"
        # A grid can only answer from its own cells.
        rivals = set(map(cell_of, self.measured(tuner))) if tuner == "grid" else truth.keys()
        best = max((truth[cell] for cell in truth if cell in rivals), key=statistics.mean)
        words = f"{statistics.mean(truth[pick]):,.0f} | {ratio(truth[pick], best)}"
        if tuner not in OURS:
            return f"{words} | |"
        report = self.report(tuner)
        words += f" | {report['best']['ips_low'] or 0:,.0f} to {report['best']['ips_high'] or 0:,.0f} |"
        gain = report["gain"]
        if gain and gain["speedup"] and (own := truth.get(cell_of(gain["baseline"]))):
            true_gain = statistics.mean(truth[pick]) / statistics.mean(own)
            stated = f"{gain['speedup_low']:.2f} to {gain['speedup_high']:.2f}"
            words += f" {true_gain:.2f}: {report['verdict']}, {stated}"
        return words

    def rows(self, tuners: list[str]) -> Iterator[str]:
        # Ours answer last, straight before the long runs, since a machine's speed drifts.
        picks = {tuner: self.answer(tuner)[1] for tuner in sorted(tuners, key=OURS.__contains__)}
        ours = [self.contenders(tuner, pick) for tuner, pick in picks.items() if pick and tuner in OURS]
        if self.args.truth_rounds:
            self.run_long(set().union(*ours), {pick for pick in picks.values() if pick})
        for tuner in tuners:
            seconds, pick = self.answer(tuner)
            timing = f"{seconds:.0f} s | {self.usual_seconds() / seconds:.1f}"
            result = f"{pick[0]}, {pick[1]} | {self.judged(tuner, pick)}" if pick else "none | | | |"
            yield f"| {self.name} | {tuner} | {timing} | {result} |"

    def time_spent(self) -> str:
        """A table row of `tune`'s starts, its time against the target, and its seconds by phase."""
        stored = trials(self.folder / "tune")
        turns = [turn for trial in stored for turn in trial.get("scout", {}).get("turns", [])]
        starting = sum(trial["startup_seconds"] or 0 for trial in stored)
        replays, real = (
            sum(turn["spent_seconds"] for turn in turns if turn["reading"]["replay"] == replay)
            for replay in (True, False)
        )
        cells = sum(t["wall_seconds"] - (t["startup_seconds"] or 0) for t in stored if "scout" not in t)
        whole = self.answer("tune")[0]
        phases = [starting, replays, real, cells, whole - starting - replays - real - cells]
        seconds = [whole, 45 + 2 * self.start_seconds(), *phases]
        return f"| {self.name} | {len(stored)} |" + "".join(f" {each:.0f} s |" for each in seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--jobs", help="all by default")
    parser.add_argument("--script", action="append", default=[], metavar="'NAME=SCRIPT ARGS'")
    parser.add_argument("--tuners", default=",".join(TUNERS), help="grid runs on the loader-bound job only")
    parser.add_argument("--truth-rounds", type=int, default=4, help="of the long runs")
    parser.add_argument("--truth-seconds", type=float, default=6, help="of each turn in them")
    parser.add_argument(
        "--peer-seconds", type=float, default=300, help="after which another tuner has no pick"
    )
    args = parser.parse_args()
    # As an exception, a polite signal also ends the process that is being waited for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scripts = {name: [str(HERE / "jobs.py"), name, str(args.photos)] for name in JOBS}
    for name, _, line in (given.partition("=") for given in args.script):
        script, *rest = shlex.split(line)
        scripts[name] = [str(Path(script).resolve()), *rest]
    jobs, tuners = args.jobs.split(",") if args.jobs else list(scripts), args.tuners.split(",")
    if not set(jobs) <= set(scripts) or not set(tuners) <= set(TUNERS) or "tune" not in tuners:
        parser.error(
            f"the jobs are {', '.join(scripts)}; the tuners are {', '.join(TUNERS)}, and tune is needed"
        )
    benches = [Bench(name, scripts[name], args) for name in jobs]
    print(
        "| Job | Tuner | Time | Times less than usual | Pick | True rate | Of the best | Stated rate | Gain |"
    )
    print("|---|---|--:|--:|---|--:|--:|--:|---|")
    for bench in benches:
        able = {"tune"} | ({"lightning", "loadtune"} if bench.name in JOBS else set())
        able |= {"grid"} if bench.name == "loader-bound" else set()
        print("\n".join(bench.rows([tuner for tuner in tuners if tuner in able])), flush=True)
    print("\n| Job | Starts | Time | Target | Until first steps | Replays | Turns | Own processes | Rest |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    print("\n".join(bench.time_spent() for bench in benches))


if __name__ == "__main__":
    main()
