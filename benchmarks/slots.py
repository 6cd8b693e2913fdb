"""How much faster 4 slots measure a 54-cell grid than 1, on one machine and through Slurm.

The trials sleep, the GPUs are those of the tests' stand-in NVML, and Slurm's two nodes are this machine.
So it measures what `orchestrate` and Slurm add, and nothing about real hardware. The four grids run at once.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cli import ROOT, command, trials

sys.path.append(str(ROOT / "tests/cli"))
import local_slurm  # noqa: E402

CELLS = 54
TARGET = 3.2
# One worker fits a slot's share on any machine. Confirmations run alone, however many slots there are.
GRID = "grid --batch 8..216:8 --workers 0,1 --confirm 0"


def seconds_for(options: str, env: dict[str, str], out: Path, sleep: float) -> float:
    trial = ["sh", "-c", f"""sleep {sleep}; echo '{{"ips": {{batch}}}}' >"$0" """, "{output}"]
    words = command(f"{GRID} {options}", "--out", out, "--", *trial)
    began = time.monotonic()
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    seconds = time.monotonic() - began
    statuses = [trial["status"] for trial in trials(out)]
    if done.returncode != 0 or statuses != ["SUCCESS"] * CELLS:
        raise SystemExit(f"`{options}` did not measure each cell once:\n{done.stderr}")
    return seconds


def stand_in_gpus(folder: Path) -> dict[str, str]:
    source = ROOT / "tests/cli/fake_nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    (folder / "gpus").write_text("".join(f"gpu {n} GPU-{n}000 Stand-in 10000 0 0 0\n" for n in range(4)))
    variables = {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML": str(folder / "gpus")}
    return {**variables, "CUDA_VISIBLE_DEVICES": "0,1,2,3"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sleep", type=float, default=5, help="seconds that a trial takes")
    sleep = parser.parse_args().sleep
    with tempfile.TemporaryDirectory() as name, local_slurm.running() as one, local_slurm.running() as four:
        gpus = stand_in_gpus(Path(name))
        grids = [
            ("--gpus 0", os.environ),
            ("--gpus all", os.environ),
            ("--slurm --slurm-jobs 1", one.env),
            ("--slurm --slurm-jobs 4", four.env),
        ]
        with ThreadPoolExecutor(len(grids)) as pool:
            started = [
                pool.submit(seconds_for, options, {**env, **gpus}, Path(name, str(n)), sleep)
                for n, (options, env) in enumerate(grids)
            ]
            times = [each.result() for each in started]
    pairs = {"One machine": times[:2], "Slurm": times[2:]}
    for where, (slow, fast) in pairs.items():
        print(f"{where}: 1 slot {slow:.1f} s, 4 slots {fast:.1f} s, {slow / fast:.2f} times faster")
    return 0 if all(slow / fast >= TARGET for slow, fast in pairs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
