"""Whether `tune`'s pick survives five jobs that run out of memory late, and what its checks cost.

    python benchmarks/late_traps.py --out DIR [--jobs text,graphs] [--no-peers] [--only-tune]

The jobs, in traps/trapped.py, cap their allocators and run side by side. Only the true rates are timed alone.
A `tune` that is in --out is reused. Other options go to `tune`.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from cli import BINARY

HERE = Path(__file__).resolve().parent / "traps"
PEERS_SECONDS = 120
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


def row(name: str, out: Path) -> list[str]:
    tuned, truth, peers = (read(out / f"{name}-{part}.json") for part in ("tune", "truth", "peers"))
    pick, rates = str(tuned["best"]["batch_size"]), truth.get("rates", {})
    dies = [size for size, lives in truth["survives"].items() if not lives]
    share = (
        f"{rates[pick] / max(rates.values()):.0%} of {max(rates, key=rates.get)}" if pick in rates else "-"
    )
    fate = {True: "survives", False: "**dies**", None: "not run"}
    trainer = peers.get("trainer")
    return [
        name,
        f"{pick}, {fate[truth['survives'][pick]]}",
        dies[0] if dies else "-",
        share,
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

    tunes = {name: tune(name) for name in names if not read(out / f"{name}-tune.json").get("best")}
    if failed := [name for name, process in tunes.items() if process.wait()]:
        print(f"no pick for {', '.join(failed)}: see the logs in {out}", flush=True)
    names = [name for name in names if name not in failed]
    if args.only_tune:
        return
    with open(out / "alone.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        deadline = time.monotonic() + PEERS_SECONDS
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
    header = ["Job", "Our pick", "Dies at", "Of the fastest survivor", "The checks", "Lightning", "Trainer"]
    for cells in [header, ["---"] * len(header), *(row(name, out) for name in names)]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
