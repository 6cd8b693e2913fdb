"""The Python in-loop benchmark against CUDA's events and torch's counters."""

import json
import subprocess
import sys

from gpu.smi import agree, query

LOOP = """
import json, torch
from orchestrate import Benchmark
x = torch.randn(8192, 8192, device="cuda")
torch.mm(x, x)
benchmark = Benchmark()
for _ in range(3):
    first, last = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    benchmark.start_epoch()
    first.record()
    # The host queues a whole epoch long before the GPU has finished it.
    for _ in range(40):
        torch.mm(x, x)
        benchmark.record_batch(len(x))
    last.record()
    benchmark.end_epoch()
    last.synchronize()
peaks = torch.cuda.max_memory_reserved() / 2**20, torch.cuda.max_memory_allocated() / 2**20
print(json.dumps([benchmark.summary(), first.elapsed_time(last) / 1000, *peaks]))
"""


def test_times_and_memory_are_the_gpus(here):
    here.env["ORCHESTRATE_EVENTS"] = str(here.path / "events.jsonl")
    printed = subprocess.check_output([sys.executable, "-c", LOOP], env=here.env, timeout=120)
    summary, seconds, reserved, allocated = json.loads(printed)
    ends = [event["t"] for event in map(json.loads, here.lines("events.jsonl")) if "event" not in event]
    assert len(ends) == 120
    agree("the last epoch, s", summary["epochs"][-1]["seconds"], seconds)
    agree("a step of it, s", (ends[-1] - ends[-40]) / 39, seconds / 40)
    agree("reserved, MiB", summary["peak_vram_mb"], reserved)
    agree("allocated, MiB", summary["peak_allocated_mb"], allocated)
    hardware = summary["hardware"]
    assert [hardware["gpus"][0]["name"], hardware["driver"]] == query("name,driver_version")
