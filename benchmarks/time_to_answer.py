"""How soon `grid`, `tune` and two other tuners answer on four jobs, and how good each answer is.

    python benchmarks/time_to_answer.py --photos DIR --out DIR [--jobs gpt,tiny] [--tuners tune,lightning]

The truth is one long run of each pick and of the fastest cells. The usual method's time is computed, not
run: for each of the 54 cells of the headline grid, a plain start and 400 steps at the nearest measured rate.
Whatever is in --out is reused, so the work can be split into parts. `pip install loadtune` first.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from cli import command, trials

HERE = Path(__file__).resolve().parent / "answer"
JOBS = ["loader-bound", "gpu-bound", "gpt", "tiny"]
TUNERS = ["grid", "tune", "lightning", "loadtune"]
Cell = tuple[int, int]


class Bench:
    """One job, and its folder of results."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.name, self.args, self.folder = name, args, args.out / name
        self.folder.mkdir(parents=True, exist_ok=True)

    def orchestrate(self, words: str, out: str) -> dict[str, Any]:
        script = [sys.executable, HERE / "jobs.py", self.name, self.args.photos]
        done = subprocess.run(
            command(f"{words} --format json --out", self.folder / out, "--", *script), stdout=subprocess.PIPE
        )
        return dict(json.loads(done.stdout)["best"] or {})

    def ask(self, tuner: str) -> Cell | None:
        if tuner in ("grid", "tune"):
            best = self.orchestrate(f"{tuner} --fresh", tuner)
            return (best["batch_size"], best["num_workers"]) if best else None
        words = [sys.executable, str(HERE / "peers.py"), tuner, self.name, str(self.args.photos)]
        try:
            said = subprocess.check_output(words, cwd=self.folder, text=True, timeout=self.args.peer_seconds)
        except subprocess.SubprocessError:
            return None
        batch, workers = said.split()[-2:]
        return int(batch), int(workers)

    def answer(self, tuner: str) -> tuple[float, Cell | None]:
        """The tuner's wall time and pick."""
        kept = self.folder / f"{tuner}.json"
        if not kept.exists():
            began, pick = time.monotonic(), self.ask(tuner)
            kept.write_text(json.dumps([time.monotonic() - began, pick]))
        seconds, pick = json.loads(kept.read_text())
        return seconds, pick and (pick[0], pick[1])

    def measured(self) -> list[dict[str, Any]]:
        return [trial for tuner in ("grid", "tune") for trial in trials(self.folder / tuner) if trial["ips"]]

    def nearest_rate(self, cell: Cell) -> float:
        def distance(trial: dict[str, Any]) -> float:
            return abs(math.log(trial["batch_size"] / cell[0])) + abs(
                math.log((trial["num_workers"] + 1) / (cell[1] + 1))
            )

        return float(min(self.measured(), key=distance)["ips"])

    def true_rate(self, cell: Cell) -> float:
        """Zero for a cell that fails."""
        batch, workers = cell
        cycle = max(workers, 1)
        cycles = max(3, round(self.args.truth_seconds * self.nearest_rate(cell) / batch / cycle))
        options = f"grid --batch {batch} --workers {workers} --max-vram 100% --accept-changes"
        steps = f"--warmup-steps {3 * cycle + 2} --measure-steps {cycles * cycle}"
        return float(self.orchestrate(f"{options} {steps}", f"truth-{batch}-{workers}").get("ips") or 0)

    def usual_seconds(self) -> float:
        start = min(trial["startup_seconds"] for trial in self.measured() if not trial["forked"])
        ooms = [trial["batch_size"] for trial in trials(self.folder / "tune") if trial["cause"] == "gpu_oom"]
        cells = [(8 << doublings, workers) for doublings in range(6) for workers in range(9)]
        fitting = [cell for cell in cells if all(cell[0] < batch for batch in ooms)]
        return float(len(cells) * start + sum(400 * cell[0] / self.nearest_rate(cell) for cell in fitting))

    def rows(self, tuners: list[str]) -> list[str]:
        answers = {tuner: self.answer(tuner) for tuner in tuners}
        by_rate = sorted(self.measured(), key=lambda trial: -trial["ips"])
        fastest = list(dict.fromkeys((trial["batch_size"], trial["num_workers"]) for trial in by_rate))[:2]
        truth = {
            cell: self.true_rate(cell) for cell in {*fastest, *(pick for _, pick in answers.values() if pick)}
        }
        rows = []
        for tuner, (seconds, pick) in answers.items():
            timing = f"{seconds:.0f} s | {self.usual_seconds() / seconds:.1f}"
            rate = (
                f"{pick} | {truth[pick]:,.0f} | {truth[pick] / max(truth.values()):.1%}"
                if pick
                else "none | |"
            )
            rows.append(f"| {self.name} | {tuner} | {timing} | {rate} |")
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--jobs", default=",".join(JOBS))
    parser.add_argument("--tuners", default=",".join(TUNERS), help="grid runs on the loader-bound job only")
    parser.add_argument("--truth-seconds", type=float, default=20, help="of each long run")
    parser.add_argument(
        "--peer-seconds", type=float, default=300, help="after which another tuner has no pick"
    )
    args = parser.parse_args()
    jobs, tuners = args.jobs.split(","), args.tuners.split(",")
    if not set(jobs) <= set(JOBS) or not set(tuners) <= set(TUNERS) or "tune" not in tuners:
        parser.error(
            f"the jobs are {', '.join(JOBS)}; the tuners are {', '.join(TUNERS)}, and tune is needed"
        )
    print("| Job | Tuner | Time | Times less than usual | Pick | Its true rate | Of the best |")
    print("|---|---|--:|--:|---|--:|--:|")
    for job in jobs:
        chosen = [tuner for tuner in tuners if tuner != "grid" or job == "loader-bound"]
        print("\n".join(Bench(job, args).rows(chosen)), flush=True)


if __name__ == "__main__":
    main()
