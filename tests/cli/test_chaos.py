"""Random kills, signals and torn files always end in the result of an undisturbed run.

CHAOS_FAULTS sets the number of faults, and CHAOS_SEED the seed.
"""

import collections
import os
import random
import signal
import subprocess
import time

import pytest
from cli.driver import best, by_cell, fake, wait_for

pytestmark = pytest.mark.slow

JOB = """
(b + w) % 3 or stubborn_family()
b >= 64 and die(CUDA_OOM)
(b, w) == (8, 0) and die('KeyError: 1')
steps(loss=float('nan') if (b, w) == (16, 1) else 1.0)"""
GRID = ["grid", "--batch=8..128", "--workers=0..2"]
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP]


def verdict(report):
    cells = {
        cell: (row["cause"], row["ips"] and round(row["ips"], 6)) for cell, row in by_cell(report).items()
    }
    return best(report), cells


def strike(here, rng, out):
    """One start and one fault. Returns False if the run finished first."""
    parent = here.start(
        *GRID, f"--out={out}", *fake(JOB), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    time.sleep(rng.uniform(0, 0.3))
    if parent.poll() is not None:
        assert parent.returncode == 0
        return False
    parent.send_signal(number := rng.choice(SIGNALS))
    if number == signal.SIGTSTP:
        time.sleep(rng.uniform(0, 0.1))
        parent.send_signal(signal.SIGCONT)
        time.sleep(rng.uniform(0, 0.1))
        parent.send_signal(number := signal.SIGKILL)
    assert parent.wait(60) in (0, -number, 128 + number)
    wait_for(lambda: not here.survivors(), 2)
    (here.path / "pids").write_text("")
    return True


def test_chaos_changes_no_result_and_leaves_no_process(here):
    rng = random.Random(int(os.environ.get("CHAOS_SEED", 1)))
    faults = int(os.environ.get("CHAOS_FAULTS", 40))
    calm = verdict(here.json(*GRID, "--out=calm", *fake(JOB)))
    rounds = 0
    while faults > 0:
        out, seen, torn = f"chaos{(rounds := rounds + 1)}", {}, set()
        while faults > 0 and strike(here, rng, out):
            faults -= 1
            assert all(path.read_bytes() == stored for path, stored in seen.items()), "a result was lost"
            seen = {path: path.read_bytes() for path in here.trial_files(out)}
            if (whole := sorted(set(seen) - torn)) and rng.random() < 0.15:
                torn.add(victim := rng.choice(whole))
                seen[victim] = seen[victim][: rng.randrange(len(seen[victim]) - 2)]
                victim.write_bytes(seen[victim])
                faults -= 1
        report = here.json(*GRID, f"--out={out}", *fake(JOB))
        assert verdict(report) == calm and not here.survivors()
        for path in torn:
            path.unlink()
        first_runs = [trial for trial in here.trials(out) if trial["purpose"] == "search"]
        counts = collections.Counter((trial["batch_size"], trial["num_workers"]) for trial in first_runs)
        assert max(counts.values()) == 1, "a finished trial ran twice"
