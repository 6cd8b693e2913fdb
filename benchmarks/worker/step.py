"""Compares the worker's training step with PyTorch eager, with the data already on the device.

Both sides use bf16 autocast, channels-last, fused AdamW and no cuDNN benchmark mode, and neither waits for
the GPU between steps. They run one after the other, so neither disturbs the other.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any, NamedTuple

import launch

RESNET = {"model": "resnet50", "image_size": 224, "classes": 1000}
GPT = {"model": "gpt", "seq_len": 1024, "layers": 12, "width": 768, "heads": 12, "vocab": 50304}
SHARED = {"data": "device", "lr": 1e-4, "weight_decay": 0.01, "threads": 1}
GPU = {"device": "cuda", "precision": "bf16"}
REHEARSAL = {"device": "cpu", "precision": "fp32", "image_size": 64, "seq_len": 64, "layers": 2, "vocab": 512}


class Case(NamedTuple):
    name: str
    settings: dict[str, Any]
    batch: int
    steps: int  # about two seconds on an H100


CASES = [
    Case("ResNet-50", RESNET, 32, 100),
    Case("ResNet-50", RESNET, 256, 36),
    Case("GPT-2 small, 1,024 tokens", GPT, 2, 100),
    Case("GPT-2 small, 1,024 tokens", GPT, 32, 20),
]


def mib(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, with shrunken jobs")
    parser.add_argument("--longer", type=int, default=1, metavar="N", help="measure N times as many steps")
    args = parser.parse_args()
    jobs = []
    for case in CASES:
        settings = {**case.settings, **SHARED, **(REHEARSAL if args.cpu else GPU)}
        batch, warmup, steps = (max(2, case.batch // 32), 2, 3) if args.cpu else (case.batch, 6, case.steps)
        jobs.append((case.name, batch, warmup, steps * args.longer, settings))

    # The worker goes first, while this process holds nothing on the GPU.
    trials = []
    for name, batch, warmup, steps, settings in jobs:
        trials.append(launch.run(batch, 0, warmup, steps, settings))
        print(f"worker, {name}, batch {batch}: {trials[-1].rate():,.1f} samples/s", file=sys.stderr)

    import eager

    print("On a CPU, with shrunken jobs:" if args.cpu else f"On one {eager.gpu_name()}:", end="\n\n")
    print("| Model | Batch | Worker, samples/s | PyTorch, samples/s | Ratio | Worker, MiB | PyTorch, MiB |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for (name, batch, warmup, steps, settings), ours in zip(jobs, trials):
        theirs = eager.measure(batch, warmup, steps, settings)
        if theirs.parameters != ours.facts["parameters"]:
            sys.exit(f"error: {name} has {ours.facts['parameters']} parameters, its twin {theirs.parameters}")
        rates = f"{ours.rate():,.1f} | {theirs.rate:,.1f} | {ours.rate() / theirs.rate:.3f}"
        memory = f"{mib(ours.record['peak_vram_mb'])} | {mib(theirs.peak_vram_mb)}"
        print(f"| {name} | {batch} | {rates} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
