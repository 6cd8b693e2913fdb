"""Applies an answer exactly as it was printed, and watches the plain run that follows."""

import json
import shlex
import subprocess
from pathlib import Path

WATCHER = Path(__file__).with_name("watcher")


def apply(table, command, folder):
    """Gives `patch` all that was printed, if it holds a diff. Returns the shell command to run then."""
    used = table.partition("\nUse: ")[2].partition("\n\n")[0].splitlines()
    if used and "`patch -p0`" in used[0]:
        subprocess.run(["patch", "-p0"], input=table, text=True, cwd=folder, check=True, capture_output=True)
        used = [line for line in used[1:] if line[:1] not in "+-@\\"]
    return used[0].strip() if used else shlex.join(command)


def run_plainly(line, folder, env, steps=3):
    """Its batch, workers, effective batch and rate."""
    seen = Path(folder, "plain.jsonl")
    seen.unlink(missing_ok=True)
    env = {**env, "PYTHONPATH": str(WATCHER), "PLAIN_RUN": str(seen), "PLAIN_STEPS": str(steps)}
    done = subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert seen.exists(), done.stdout + done.stderr
    return json.loads(seen.read_text().splitlines()[0])
