"""Records what the check of the numerics sees in each job, and the loss that training then reaches.

python benchmarks/numerics/record.py > crates/core/tests/recordings/numerics.jsonl

It times nothing, so the jobs run side by side. `cargo test --test speedups` judges the recording.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jobs

PROBE = Path(__file__).resolve().parents[2] / "python/probe"
SWITCHES = ["bf16", "tf32"] if jobs.DEVICE == "cuda" else ["bf16"]
STEPS = 400


def comparisons(command: list[str], folder: Path) -> list[dict[str, Any]]:
    events, orders = folder / "events", folder / "orders"
    events.touch()
    tryout = {"orders": str(orders), "waits_for_data": False, "epoch_seconds": None}
    variables = {
        "ORCHESTRATE_PROBE": json.dumps({"tryout": tryout, "protect": False}),
        "ORCHESTRATE_EVENTS": str(events),
    }
    found: list[dict[str, Any]] = []
    with subprocess.Popen(command, env={**os.environ, **variables, "PYTHONPATH": str(PROBE)}) as process:
        for number, switch in enumerate(SWITCHES, 1):
            with orders.open("a") as file:
                print(json.dumps({"order": number, "on": [switch], "task": "compare"}), file=file)
            while len(found) < number:
                if process.poll() is not None:
                    raise RuntimeError(f"{command[-1]} ended before it was compared")
                time.sleep(0.1)
                lines = map(json.loads, events.read_text().split("\n")[:-1])
                found = [line for line in lines if line.get("event") == "compared"]
        process.kill()
    return found


def record(name: str) -> None:
    command = [sys.executable, jobs.__file__, name]
    with subprocess.Popen([*command, str(STEPS), "plain", *SWITCHES], stdout=subprocess.PIPE) as training:
        with tempfile.TemporaryDirectory() as folder:
            found = comparisons(command, Path(folder))
        losses = json.loads(training.communicate()[0])
    for switch, compared in zip(SWITCHES, found):
        line = {"job": name, "switch": switch, "loss_ratio": losses[switch] / losses["plain"]}
        sys.stdout.write(json.dumps({**line, "compared": compared}) + "\n")


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(record, sys.argv[1:] or [job.__name__ for job in jobs.JOBS]))
