"""Tunes a script with --speedups, and times plain runs with our lines and with the switches set by hand.

    cd benchmarks && python -m speedups.compare NAME CHECKOUT OUT [OPTIONS OF tune]

Given the same OUT again, it runs only what is missing.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cli
from answer.record import steps_of
from speedups import edited
from speedups.scripts import SCRIPTS, Script

# No step of these scripts takes so long unless it compiles.
COMPILING_STEP_SECONDS = 1.5


def tune(script: Script, checkout: Path, out: Path, options: list[str]) -> dict[str, Any]:
    job = [sys.executable, *script.arguments.split()]
    words = cli.command("tune --speedups --out", out / "run", *options, "--", *job)
    subprocess.run(words, cwd=checkout / script.folder, check=True)
    report: dict[str, Any] = json.loads(
        subprocess.check_output(cli.command("report --format=json", out / "run"))
    )
    return report


def start_plainly(
    script: Script, edits: list[edited.Edit], folder: Path, result: Path
) -> subprocess.Popen[bytes]:
    for file, text in edited.sources(edits, folder, script.before_training).items():
        file.write_text(text)
    words = [sys.executable, str(Path(__file__).with_name("plain.py")), f"--out={result}"]
    words += [f"--lock={result.with_name('lock')}", f"--warm-epochs={script.warm_epochs}", "--"]
    words += [*script.arguments.split(), *edited.flags(edits)]
    result.unlink(missing_ok=True)
    with result.with_suffix(".log").open("w") as log:
        env = {**os.environ, **edited.variables(edits)}
        return subprocess.Popen(words, cwd=folder, env=env, stdout=log, stderr=log)


def rate_in(result: Path) -> float | None:
    text = result.read_text() if result.exists() else ""
    return float(json.loads(text)["rate"]) if text else None


def run_plainly(script: Script, edits: dict[Path, list[edited.Edit]], checkout: Path, out: Path) -> None:
    """Each in a copy of the checkout. They compile side by side, and are then timed one after the other."""
    runs = {}
    with tempfile.TemporaryDirectory() as copies, (out / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for result in edits:
            if rate_in(result) is None:
                copy = shutil.copytree(checkout, Path(copies, result.stem), symlinks=True)
                runs[result] = start_plainly(script, edits[result], copy / script.folder, result)
        cli.wait_for(lambda: all(it.exists() or run.poll() is not None for it, run in runs.items()), 3600)
        fcntl.flock(lock, fcntl.LOCK_UN)
        for run in runs.values():
            run.wait()


def first_compiled_order(trial: dict[str, Any]) -> float:
    """A tryout gives an order for each comparison and two for each pair of turns. Compiling comes last."""
    order = 1
    for entry in trial.get("tryout", {}).get("entries", []):
        if "compile" in json.dumps(entry["question"]):
            return order
        order += 2 if "pair" in entry["found"] else 1
    return 0 if "compile" in trial.get("speedups", []) else float("inf")


def compiling_seconds(run: Path) -> float:
    trials, seconds = cli.trials(run), 0.0
    plain_start = trials[0]["startup_seconds"]
    for trial in trials:
        steps = steps_of(run / f"trials/{trial['id']}.json")
        last, order, first = plain_start, 0, first_compiled_order(trial)
        for step in (it for it in steps if "t" in it):
            if order >= first - 1 and step["t"] - last > COMPILING_STEP_SECONDS:
                seconds += step["t"] - last
            last, order = step["t"], step.get("order", order)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=SCRIPTS)
    parser.add_argument("checkout", type=os.path.abspath)
    parser.add_argument("out", type=os.path.abspath)
    args, options = parser.parse_known_args()
    script, checkout, out = SCRIPTS[args.name], Path(args.checkout), Path(args.out)

    report = tune(script, checkout, out, options)
    ours, by_hand = out / "ours.json", out / "by-hand.json"
    run_plainly(script, {ours: edited.edits_in(report), by_hand: script.by_hand}, checkout, out)
    row = {
        "best": {
            key: report["best"][key] for key in ("batch_size", "num_workers", "ips", "ips_low", "ips_high")
        },
        "speedups": [it["name"] for it in report["speedups"] if it["recommended"]],
        "gain_of_speedups": report["speedups_summary"]["end_to_end"],
        "gain_over_own_setting": report["gain"] and report["gain"]["speedup"],
        "plain_with_our_lines": rate_in(ours),
        "by_hand": rate_in(by_hand),
        "trial_seconds": report["trial_seconds"],
        "compiling_seconds": compiling_seconds(out / "run"),
    }
    (out / "row.json").write_text(json.dumps(row))
    print(json.dumps(row, indent=2))
    if rate_in(ours) is None or rate_in(by_hand) is None:
        sys.exit(f"A plain run failed, and its log is in {out}. If it ran out of memory, run this again.")


if __name__ == "__main__":
    main()
