"""Whether `tune`'s pick survives five jobs that run out of memory late, and what its checks cost.

    python benchmarks/late_traps.py --out DIR [--jobs text,graphs] [--no-peers] [--only-tune]

The jobs, in traps/trapped.py, cap their allocators. Each `tune` and the true rates have the GPU to
themselves, and all else runs side by side.
A `tune` that is in --out is reused. Other options go to `tune`.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from cli import BINARY

HERE = Path(__file__).resolve().parent / "traps"
JOBS = "text,audio,graphs,evaluation,fragmentation"


def read(path: Path) -> Any:
    return json.loads(path.read_text() or "{}") if path.exists() else {}


def start(command: list[Any], output: Path) -> subprocess.Popen[bytes]:
    with open(output, "w") as stdout, open(output.with_suffix(".log"), "w") as stderr:
        return subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, cwd=output.parent)


def seconds_of_checks(run: Path) -> float:
    """From each check's first event to its last, and the start and steps of every trial that died in one."""
    seconds = 0.0
    for path in (run / "trials").glob("*.events.jsonl"):
        trial = read(path.with_name(path.name.replace(".events.jsonl", ".json")))
        lines = map(json.loads, path.read_text().split("\n")[:-1])
        began, spent, last = None, 0.0, 0.0
        is_ordered = False
        for line in (line for line in lines if line.get("event", "").startswith("check")):
            is_ordered |= line["event"] == "checking"
            last = line["t"]
            if began is None and (is_ordered or "scout" in trial):
                began = last
            if began is not None and not is_ordered and line["result"] in ("passed", "not_needed"):
                spent, began = spent + last - began, None
        if trial.get("checks") and trial["status"] != "SUCCESS":
            seconds += (trial["startup_seconds"] or 0) + spent if "scout" in trial else trial["wall_seconds"]
        else:
            seconds += spent + (0 if began is None else last - began)
    return seconds


def against_fastest(pick: int, rates: dict[str, list[float]]) -> str:
    """The fastest batch, and the pick's rate as a share of that one's, with its standard error."""
    size = max(rates, key=lambda size: sum(rates[size]))
    ours, theirs = rates[str(pick)], rates[size]
    error = statistics.stdev(a / b for a, b in zip(ours, theirs)) / len(ours) ** 0.5
    return f"{size}: {sum(ours) / sum(theirs):.0%} ±{error:.0%}"


def row(name: str, out: Path) -> list[str]:
    tuned, truth, peers = (read(out / f"{name}-{part}.json") for part in ("tune", "truth", "peers"))
    pick = tuned["best"]["batch_size"]
    fate = {True: "survives", False: "**dies**", None: "not run"}
    trainer = peers.get("trainer")
    return [
        name,
        f"{pick}, {fate[truth.get('survives')]}",
        str(truth.get("largest", "-")),
        against_fastest(pick, truth["rates"]) if "rates" in truth else "-",
        f"{seconds_of_checks(out / name):.1f} s, {tuned['trials_run']} starts",
        f"{peers['lightning']}, {fate[peers.get('lightning_survives')]}" if peers else "-",
        f"{trainer['batch']}, after {trainer['restarts']} restarts in {trainer['lost']:.0f} s"
        if trainer
        else "-",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", default=JOBS)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--peer-seconds", type=float, default=120, help="after which other finders are ended")
    parser.add_argument("--only-tune", action="store_true")
    args, options = parser.parse_known_args()
    out, names = args.out.resolve(), args.jobs.split(",")
    out.mkdir(parents=True, exist_ok=True)

    def tune(name: str) -> subprocess.Popen[bytes]:
        job = ["--", sys.executable, HERE / "trapped.py", name]
        flags = ["--workers=2", "--format=json", f"--out={out / name}", *options]
        return start([BINARY, "tune", *flags, *job], out / f"{name}-tune.json")

    def judge(task: str, name: str) -> subprocess.Popen[bytes]:
        pick = read(out / f"{name}-tune.json")["best"]["batch_size"]
        (out / f"{name}-{task}.json").unlink(missing_ok=True)
        return start([sys.executable, HERE / "judge.py", task, name, pick, out], out / f"{name}-{task}.txt")

    due = [name for name in names if not read(out / f"{name}-tune.json").get("best")]
    if failed := [name for name in due if tune(name).wait()]:
        print(f"no pick for {', '.join(failed)}: see the logs in {out}", flush=True)
    names = [name for name in names if name not in failed]
    if args.only_tune:
        return
    with open(out / "alone.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        deadline = time.monotonic() + args.peer_seconds
        truths = {name: judge("truth", name) for name in names}
        for process in [] if args.no_peers else [judge("peers", name) for name in names]:
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.terminate()
        for name, process in truths.items():
            while process.poll() is None and not read(out / f"{name}-truth.json").get("is_waiting"):
                time.sleep(0.2)
    for process in truths.values():
        process.wait()
    header = ["Job", "Our pick", "Largest survivor", "Of the fastest", "The checks", "Lightning", "Trainer"]
    for cells in [header, ["---"] * len(header), *(row(name, out) for name in names)]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
