"""Keeps what time_to_answer.py measured, for crates/core/tests/replay.rs.

    python benchmarks/answer/record.py OUT crates/core/tests/recordings

Each job becomes a file of JSON lines. The first holds the hardware, each run's plan and the true rates.
Each other is a trial, with its steps in columns and times in microseconds. A column that never changes
is one number.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

TRIAL_KEYS = [
    "batch_size",
    "num_workers",
    "status",
    "cause",
    "error",
    "stopped_early",
    "peak_vram_mb",
    "total_vram_mb",
    "avg_gpu_util",
    "wall_seconds",
    "facts",
]


def json_lines(path: Path) -> list[dict[str, Any]]:
    """A trial that was ended may have left half a line."""
    return [json.loads(line) for line in path.read_text().splitlines() if line.endswith("}")]


def steps_of(trial_file: Path) -> list[dict[str, Any]]:
    return [line for line in json_lines(trial_file.with_suffix(".events.jsonl")) if "samples" in line]


def columns(steps: list[dict[str, Any]]) -> dict[str, Any]:
    ends = [round(1e6 * step["t"]) for step in steps]
    table: dict[str, list[Any]] = {
        "took": [end - before for before, end in zip([0, *ends], ends)],
        **{key: [round(1e6 * step.get(key, 0)) for step in steps] for key in ("wait", "paused")},
        **{key: [step.get(key) for step in steps] for key in ("samples", "ready", "epoch")},
    }
    return {
        key: cells[0] if len(set(cells)) == 1 and key != "took" else cells for key, cells in table.items()
    }


def recorded(path: Path) -> dict[str, Any]:
    trial = json.loads(path.read_text())
    trial["facts"].pop("versions")
    return {"trial": {key: trial[key] for key in TRIAL_KEYS}, "steps": columns(steps_of(path))}


def record(job: Path) -> list[dict[str, Any]]:
    runs = [json.loads(path.read_text()) for path in sorted(job.glob("*/run.json"))]
    head = {
        "gpu": [gpu["name"] for gpu in runs[0]["hardware"]["gpus"]],
        "plans": [run["plan"] for run in runs],
        "truth": json_lines(job / "truth.jsonl"),
    }
    cells = [path for path in job.glob("*/trials/*.json") if "scout" not in json.loads(path.read_text())]
    return [head, *map(recorded, sorted(cells))]


def main() -> None:
    out, recordings = map(Path, sys.argv[1:3])
    for truth in out.glob("*/truth.jsonl"):
        lines = (json.dumps(line, separators=(",", ":")) + "\n" for line in record(truth.parent))
        (recordings / f"{truth.parent.name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
