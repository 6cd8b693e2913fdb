"""Runs every CUDA path of the worker at once, and says which of them work. It checks behaviour, not speed."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import launch
import photos

GPT = {"model": "gpt", "layers": 2, "width": 128, "heads": 2, "seq_len": 64, "vocab": 256}
EXIT_CODES = {None: 0, "nan": 138, "gpu_oom": 137}


class Case(NamedTuple):
    name: str
    settings: dict[str, Any]
    batch: int = 32
    workers: int = 1
    steps: int = 60
    cause: str | None = None
    gpu_only: bool = False


def cases(folder: Path) -> Iterator[Case]:
    """Yields each case as soon as its files exist, so that the others run in the meantime."""
    yield Case("convnet, default precision", {})
    yield Case("convnet, fp16", {"precision": "fp16"})
    yield Case("convnet, fp32, inline loader", {"precision": "fp32", "channels_last": "false"}, workers=0)
    yield Case(
        "SGD, fp16, accumulate", {"optimizer": "sgd", "lr": 0.05, "precision": "fp16", "accumulate": 2}
    )
    yield Case("GPT, generated tokens", GPT)
    yield Case("NaN", {"lr": 1e30}, cause="nan")
    resnet = {"model": "resnet50", "data": "device"}
    yield Case("ResNet-50, data on the device", resnet, steps=30, gpu_only=True)
    yield Case("OOM in a step", {**resnet, "vram_limit_mb": 2000}, 256, cause="gpu_oom", gpu_only=True)
    yield Case("OOM beyond the whole GPU", resnet, 1 << 20, cause="gpu_oom", gpu_only=True)
    (folder / "tokens.bin").write_bytes(bytes(range(256)) * 100)
    tokens = {"data": folder / "tokens.bin", "token_bytes": 1, "precision": "fp16"}
    yield Case("GPT, token file, fp16", {**GPT, **tokens}, batch=2, steps=30)
    files = {"data": folder / "photos"}
    yield Case("ResNet-18, JPEG files", {**files, "model": "resnet18"}, workers=3, steps=30, gpu_only=True)
    save_script(folder / "model.pt")
    yield Case(
        "TorchScript, JPEG files", {**files, "model": folder / "model.pt", "image_size": 64, "lr": 0.01}
    )


def save_script(path: Path) -> None:
    import torch
    from torch import nn

    layers = [nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    torch.jit.script(nn.Sequential(*layers, nn.Linear(16, 10))).save(str(path))


def loss_ends(trial: launch.Trial) -> tuple[float, float]:
    losses = [float(step["loss"]) for step in trial.steps]
    return statistics.fmean(losses[:5]), statistics.fmean(losses[-5:])


def fault(case: Case, trial: launch.Trial, device: str) -> str | None:
    if (trial.exit_code, trial.record.get("cause")) != (EXIT_CODES[case.cause], case.cause):
        return f"wanted exit code {EXIT_CODES[case.cause]} with cause {case.cause}"
    if trial.facts.get("device") != device:
        return f"did not run on {device}"
    if device == "cuda" and "peak_vram_mb" not in trial.events[-1]:
        return "the last event has no memory"
    if case.cause:
        return None
    if len(trial.steps) != case.steps:
        return f"wanted {case.steps} steps"
    for before, step in zip(trial.steps, trial.steps[1:]):
        if not 0 <= step["wait"] <= step["t"] - before["t"] + 1e-4:
            return f"a wait does not fit its step: {before}, {step}"
    if trial.steps[-1]["t"] > trial.seconds:
        return "the steps' clock ran ahead of the wall clock"
    first, last = loss_ends(trial)
    return None if last < 0.9 * first else f"the loss went from {first:.3f} to {last:.3f}"


def report(case: Case, trial: launch.Trial, device: str) -> bool:
    problem = fault(case, trial, device)
    record = trial.record
    if problem:
        print(f"FAIL {case.name}: {problem}; exit code {trial.exit_code} after {trial.seconds:.1f} s")
        for line in [record, trial.facts, *trial.steps[:2], *trial.events[-2:]]:
            print(f"     {json.dumps(line)}")
        print(trial.stderr[:1200], "..." if len(trial.stderr) > 1200 else "", trial.stderr[1200:][-400:])
    else:
        outcome = record["error"] or "loss {:.3f} to {:.3f}".format(*loss_ends(trial))
        memory = f", {record['peak_vram_mb']:.0f} MiB" if device == "cuda" else ""
        print(f"ok   {case.name} ({trial.facts['precision']}, {trial.seconds:.1f} s{memory}): {outcome[:90]}")
    sys.stdout.flush()
    return problem is None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, without the GPU-only cases")
    parser.add_argument("--timeout", type=float, default=25, help="seconds for each case (default: 25)")
    args = parser.parse_args()
    device = "cpu" if args.cpu else "cuda"
    launch.binary()

    with tempfile.TemporaryDirectory() as scratch:
        photos.write(Path(scratch, "photos"), 160)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:

            def attempt(case: Case) -> launch.Trial:
                settings = {**case.settings, "device": device}
                return launch.run(case.batch, case.workers, 0, case.steps, settings, args.timeout)

            wanted = (case for case in cases(Path(scratch)) if not (args.cpu and case.gpu_only))
            running = [(case, pool.submit(attempt, case)) for case in wanted]
            passed = [report(case, trial.result(), device) for case, trial in running]
    first = running[0][1].result()
    print(json.dumps(first.facts), *map(json.dumps, first.steps[-1:]), sep="\n")
    print(f"{sum(passed)} of {len(passed)} passed on {device}")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
