"""Checks the in-loop benchmark on a real GPU, against CUDA's events, torch's counters and nvidia-smi.

PYTHONPATH=python python benchmarks/loop/gpu_check.py
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from orchestrate import Benchmark

MIB = 1 << 20
EPOCHS, BATCHES = 3, 40


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("this check needs a GPU")
    x = torch.randn(8192, 8192, device="cuda")
    torch.mm(x, x)
    spans = []
    with tempfile.TemporaryDirectory() as folder:
        events = Path(folder, "events.jsonl")
        os.environ["ORCHESTRATE_EVENTS"] = str(events)
        benchmark = Benchmark()
        for _ in range(EPOCHS):
            first, last = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            benchmark.start_epoch()
            first.record()
            # The host queues a whole epoch long before the GPU has finished it.
            for _ in range(BATCHES):
                torch.mm(x, x)
                benchmark.record_batch(len(x))
            last.record()
            benchmark.end_epoch()
            last.synchronize()
            spans.append(first.elapsed_time(last) / 1000)
        ends = [json.loads(line)["t"] for line in events.read_text().splitlines()]
    benchmark.print_summary()
    summary = benchmark.summary()
    assert summary is not None
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.used", "--format=csv,noheader,nounits"]
    name, driver, used = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    figures = {
        "last epoch, s": (summary["epochs"][-1]["seconds"], spans[-1]),
        "a step of it, s": ((ends[-1] - ends[-BATCHES]) / (BATCHES - 1), spans[-1] / BATCHES),
        "steps reported": (len(ends), EPOCHS * BATCHES),
        "peak reserved, MiB": (summary["peak_vram_mb"] or 0, torch.cuda.max_memory_reserved() / MIB),
        "peak allocated, MiB": (summary["peak_allocated_mb"] or 0, torch.cuda.max_memory_allocated() / MIB),
    }
    for title, (ours, theirs) in figures.items():
        print(f"{title:<22}{ours:12.4f} against {theirs:12.4f}  {ours / theirs - 1:+.2%}")
    hardware = summary["hardware"]
    print(f"nvidia-smi: {name}, driver {driver}, {used} MiB in use with the CUDA context")
    agrees = (hardware["gpus"][0]["name"], hardware["driver"]) == (name, driver)
    return 0 if agrees and all(abs(ours / theirs - 1) < 0.02 for ours, theirs in figures.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
