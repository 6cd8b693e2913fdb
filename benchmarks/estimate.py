"""Holds `estimate` against the memory that the worker takes. Needs an idle GPU of 60 GiB or more."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from cli import command

# The third and the fifth are held out of the run that predicts them.
BATCHES = {
    "convnet": [256, 512, 768, 1024, 2048],
    "resnet18": [64, 128, 192, 256, 512],
    "resnet50": [32, 64, 96, 128, 256],
    "gpt": [4, 8, 12, 16, 24],
}
FROM_THE_MODEL, FROM_A_RUN = 0.15, 0.03


def ask(tool: str, *words: object) -> Any:
    return json.loads(subprocess.check_output(command(f"{tool} --format json", *words)))


def compare(model: str, out: Path) -> bool:
    """Prints a row for each batch, and returns whether all meet their targets."""
    batches, held_out = BATCHES[model], BATCHES[model][2::2]
    flag = "--batch=" + ",".join(map(str, batches))
    measured = ask("vram", "--model", model, flag, "--out", out)["batches"]
    for batch in held_out:
        for path in out.glob(f"trials/b{batch}-*"):
            path.unlink()
    described = ask("estimate", "--model", model, flag)["predictions"]
    fitted = ask("estimate", out, flag)["predictions"]
    met = len(measured) == len(batches)
    for row, *estimates in zip(measured, described, fitted):
        batch, process = row["batch_size"], row["peak_process_mb"]
        if process is None:
            sys.exit(f"error: {model} at batch {batch} gave no figure for GPU memory")
        of_model, of_run = (estimate["peak_mb"] / process - 1 for estimate in estimates)
        shown = f"{of_run:+.1%}" if batch in held_out else ""
        memory = f"{row['peak_allocated_mb']:,.0f} | {row['peak_reserved_mb']:,.0f} | {process:,.0f}"
        print(f"| {model} | {batch} | {memory} | {of_model:+.1%} | {shown} |", flush=True)
        met &= abs(of_model) <= FROM_THE_MODEL and (batch not in held_out or abs(of_run) <= FROM_A_RUN)
    return met


def main() -> int:
    print("| Model | Batch | Allocated, MiB | Reserved | Process | From the model | From a run |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(model, Path(folder, model)) for model in BATCHES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
