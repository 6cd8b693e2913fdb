"""Runs vram, validate, estimate, monitor and doctor for real, and checks them against nvidia-smi and torch.

Prints Markdown as it goes, and goes on after a failure. Needs an idle GPU of 60 GiB or more, and ends
within 130 s. `--cpu` rehearses it at small sizes, with no figures for GPU memory.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

RELEASE = Path(__file__).resolve().parents[1] / "target/release"
BINARY = Path(os.environ.get("ORCHESTRATE_BINARY", RELEASE / "orchestrate")).absolute()
WORKER = Path(os.environ.get("ORCHESTRATE_WORKER", RELEASE / "orchestrate-worker")).absolute()
SCRIPT = ["--", sys.executable, str(Path(__file__).resolve().with_name("tools_job.py"))]
# The third and the fifth are held out of the run that predicts them.
BATCHES = {
    "convnet": [256, 512, 768, 1024, 2048],
    "resnet18": [64, 128, 192, 256, 512],
    "resnet50": [32, 64, 96, 128, 256],
    "gpt": [4, 8, 12, 16, 24],
}
SMALL = [f"--set={size}" for size in ["image_size=32", "layers=1", "width=48", "seq_len=16", "vocab=256"]]
CHECKS = ["figure", "orchestrate", "reference", "from", "agrees"]

Row = Sequence[object]


def table(title: str, header: Row, rows: Sequence[Row]) -> str:
    def cell(value: object) -> str:
        return "-" if value is None else f"{value:,.1f}" if isinstance(value, float) else str(value)

    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in [header, *rows]]
    return "\n".join([f"\n### {title}\n", lines[0], "|" + "---|" * len(header), *lines[1:]])


def nvidia_smi(fields: str, *more: str) -> list[str]:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return ["nvidia-smi", f"--id={first}", f"--query-gpu={fields}", "--format=csv,noheader,nounits", *more]


class Bench:
    """Each check returns its tables."""

    def __init__(self, cpu: bool, folder: Path) -> None:
        self.cpu, self.folder = cpu, folder
        self.deadline = 0.0
        self.misses: list[str] = []
        self.context_mb: float | None = None
        self.env = {**os.environ, "ORCHESTRATE_WORKER": str(WORKER)}
        if cpu:
            self.env["CUDA_VISIBLE_DEVICES"] = ""

    def run(self, command: str, *words: object) -> str:
        line = [str(BINARY), command, "--format=json", *map(str, words)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            line, cwd=self.folder, env=self.env, stdout=pipe, stderr=pipe, text=True
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=max(2.0, self.deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGTERM)
                try:
                    stdout, stderr = process.communicate(timeout=2)
                finally:
                    process.kill()
        if process.returncode != 0:
            self.misses.append(f"{' '.join(line[1:])}: exit code {process.returncode}")
            print(f"\n```\n{self.misses[-1]}\n{stderr[-2500:]}\n```", flush=True)
        return stdout

    def json(self, command: str, *words: object) -> Any:
        return json.loads(self.run(command, *words))

    def model(self, name: str) -> list[str]:
        return [f"--model={name}", *(SMALL if self.cpu else [])]

    def batches(self, *batches: int) -> str:
        return "--batch=" + ",".join(str(batch // 32 if self.cpu else batch) for batch in batches)

    def check(self, figure: str, ours: Any, theirs: Any, source: str, within: float = 0.02) -> Row:
        if self.cpu and (ours is None or theirs is None):
            return [figure, ours, theirs, source, "needs a GPU"]
        if type(ours) in (int, float) and type(theirs) in (int, float):
            # nvidia-smi rounds to whole MiB, and an idle GPU holds a few.
            rounding = 4 if source == "nvidia-smi" else 0
            agrees = abs(ours - theirs) <= max(within * theirs, rounding)
        else:
            agrees = ours is not None and ours == theirs
        if not agrees:
            self.misses.append(f"{figure}: {ours} against {theirs}")
        return [figure, ours, theirs, source, "yes" if agrees else "NO"]

    @contextmanager
    def smi(self) -> Iterator[dict[str, float]]:
        """Afterwards holds what nvidia-smi saw: memory before, at its peak, and the growth between."""
        seen: dict[str, float] = {}
        if self.cpu:
            yield seen
            return
        before = float(subprocess.check_output(nvidia_smi("memory.used"), timeout=10))
        with tempfile.TemporaryFile("w+") as log:
            poller = subprocess.Popen(nvidia_smi("memory.used,utilization.gpu", "--loop-ms=50"), stdout=log)
            try:
                yield seen
            finally:
                poller.send_signal(signal.SIGINT)
                try:
                    poller.wait(2)
                except subprocess.TimeoutExpired:
                    poller.kill()
            log.seek(0)
            samples = [line.replace(",", " ").split() for line in log if line.endswith("\n")]
        for column, name in enumerate(["peak", "busy"]):
            values = [
                float(words[column]) for words in samples if len(words) == 2 and words[column].isdigit()
            ]
            seen.update({name: max(values)} if values else {})
        seen.update(before=before, growth=seen.get("peak", before) - before)

    def worker_vram(self) -> str:
        """Under `monitor`, so that both are held against the same readings."""
        vram = [
            "--",
            BINARY,
            "vram",
            "--format=json",
            *self.model("resnet50"),
            self.batches(128),
            "--set=data=device",
            "--steps=60",
        ]
        with self.smi() as seen:
            row = self.json("monitor", "--output=alone.json", *vram)["batches"][0]
        watched = json.loads((self.folder / "alone.json").read_text())
        gpu: Any = next(iter(watched["gpus"]), {})
        if seen and row["peak_reserved_mb"]:
            self.context_mb = seen["growth"] - row["peak_reserved_mb"]
        rows = [
            self.check("vram: process MiB", row["peak_process_mb"], seen.get("growth"), "nvidia-smi"),
            self.check("monitor: GPU's peak MiB", gpu.get("peak_mb"), seen.get("peak"), "nvidia-smi"),
            self.check(
                "monitor: command's MiB", watched["command"]["peak_vram_mb"], seen.get("growth"), "nvidia-smi"
            ),
            self.check(
                "monitor: peak utilisation", gpu.get("peak_gpu_util"), seen.get("busy"), "nvidia-smi", 0.25
            ),
            ["CUDA context MiB", None, self.context_mb, "nvidia-smi less reserved", None],
        ]
        return table("vram and monitor, the worker alone on the GPU", CHECKS, rows)

    def worker_validate(self) -> str:
        limits = ["--set=samples=64"] if self.cpu else ["--set=samples=4096", "--set=vram_limit_mb=14000"]
        flags = [*self.model("resnet50"), self.batches(256, 512), *limits, "--set=data=device", "--workers=0"]
        report = self.json("validate", *flags, "--epochs=3", "--out=validate")
        run, profile, last = report["training"], report["profile"] or {}, report["batches"][-1]
        levels = run["machine"]["gpu"]
        idle = None if self.cpu else float(subprocess.check_output(nvidia_smi("memory.used"), timeout=10))
        growth = levels["peak_mb"] and levels["peak_mb"] - levels["before_mb"]
        gpu_step = profile.get("gpu_ms") and profile["gpu_ms"] / profile["steps"]
        rows = [
            self.check(
                "batches that failed", report["failed"], [] if self.cpu else [512], "a cap of 14,000 MiB"
            ),
            self.check("reserved before the OOM", last["peak_reserved_mb"], 14000, "the cap", 0.15),
            self.check("samples", run["samples"], 3 * (64 if self.cpu else 4096), "3 epochs", 0),
            self.check("GPU's growth MiB", growth, run["peak_process_mb"], "NVML, the process"),
            self.check("GPU after MiB", levels["after_mb"], idle, "nvidia-smi"),
            self.check(
                "profiled GPU ms a step",
                gpu_step,
                1000 * run["batch_size"] / run["ips"],
                "the timed run",
                0.15,
            ),
            ["samples/s, GPU %", f"{run['ips']:.0f}, {run['avg_gpu_util']}", None, None, None],
        ]
        return table("validate, the worker alone on the GPU", CHECKS, rows) + operations(report)

    def script_vram(self) -> str:
        with ThreadPoolExecutor() as pool:
            plain = pool.submit(self.run, "monitor", "--output=script.json", *SCRIPT)
            report = self.json("vram", "--batch=64,128,2048", "--out=script", *SCRIPT)
            own = json.loads(plain.result().splitlines()[-1])
        row, source = report["batches"][1], "torch, under monitor"
        rows = [
            self.check("parameters", report["parameters"], own["parameters"], source, 0),
            self.check("model MiB", report["model_vram_mb"], own["model_mb"], source, 0.2),
            self.check("allocated MiB", row["peak_allocated_mb"], own["allocated_mb"], source),
            self.check("reserved MiB", row["peak_reserved_mb"], own["reserved_mb"], source),
            self.check("batch 2,048", report["batches"][-1]["verdict"], "too_little_data", "1,024 samples"),
        ]
        return table("vram and monitor, a PyTorch script", CHECKS, rows)

    def script_validate(self) -> str:
        report = self.json("validate", "--batch=128", "--workers=0", "--epochs=2", "--out=epochs", *SCRIPT)
        run, log = report["training"], self.folder / f"epochs/trials/{report['batches'][0]['trial_id']}.log"
        own = json.loads([line for line in log.read_text().splitlines() if line.startswith("{")][-1])
        profiled = (report["profile"] or {}).get("gpu_ms")
        rows = [
            self.check("samples", run["samples"], 2048, "2 epochs", 0),
            self.check("allocated MiB", run["peak_allocated_mb"], own["allocated_mb"], "torch"),
            self.check("reserved MiB", run["peak_reserved_mb"], own["reserved_mb"], "torch"),
            self.check("the profile has GPU time", profiled and profiled > 0, True, "torch.profiler"),
        ]
        return table("validate, a PyTorch script", CHECKS, rows) + operations(report)

    def doctor(self) -> str:
        report = self.json("doctor", "--python", sys.executable)
        fields = "name,compute_cap,driver_version,memory.total"
        smi = (
            [None] * 4
            if self.cpu
            else subprocess.check_output(nvidia_smi(fields), text=True).strip().split(", ")
        )
        gpu: Any = next(iter(report["hardware"]["gpus"]), {})
        rows = [
            self.check("GPU", gpu.get("name"), smi[0], "nvidia-smi"),
            self.check("compute capability", gpu.get("compute_capability"), smi[1], "nvidia-smi"),
            self.check("driver", report["hardware"]["driver"], smi[2], "nvidia-smi"),
            self.check("total MiB", gpu.get("total_mb"), smi[3] and float(smi[3]), "nvidia-smi", 0.001),
            self.check("torch uses the GPU", report["python"]["uses_gpu"], not self.cpu, "this run", 0),
            self.check("the worker starts", report["worker"]["starts"], True, "this run", 0),
            [
                "torch, CUDA, cuDNN",
                ", ".join(str(report["python"][key]) for key in ("torch", "cuda", "cudnn")),
                None,
                None,
                None,
            ],
            ["findings", ", ".join(finding["code"] for finding in report["findings"]), None, None, None],
        ]
        return table("doctor", CHECKS, rows)

    def error(self, what: str, estimate: float | None, measured: float | None, target: float) -> str | None:
        if estimate is None or measured is None:
            return None
        share = estimate / measured - 1
        if abs(share) > target:
            self.misses.append(f"{what}: {share:+.1%}")
        return f"{estimate:,.0f} ({share:+.1%})"

    def estimate(self, name: str) -> str:
        batches = [2, 4, 6, 8, 12] if self.cpu else BATCHES[name]
        flag = "--batch=" + ",".join(map(str, batches))
        measured = self.json("vram", *self.model(name), flag, f"--out={name}")["batches"]
        partial_run = shutil.copytree(self.folder / name, self.folder / f"{name}-part")
        held_out = [batches[2], batches[4]]
        for batch in held_out:
            for path in partial_run.glob(f"trials/b{batch}-*"):
                path.unlink()
        described = self.json("estimate", *self.model(name), flag)["predictions"]
        from_run = self.json("estimate", partial_run, flag)["predictions"]
        rows: list[Row] = []
        for row, alone, fitted in zip(measured, described, from_run):
            batch, reserved, process = row["batch_size"], row["peak_reserved_mb"], row["peak_process_mb"]
            trial = json.loads((self.folder / f"{name}/trials/{row['trial_id']}.json").read_text())
            fitted_process, source = fitted["peak_mb"], "NVML"
            # Other checks share the GPU, so only a figure for the process itself is sound.
            if trial["vram_source"] != "process":
                known = None not in (reserved, fitted["reserved_mb"], self.context_mb)
                process = reserved + self.context_mb if known else None
                fitted_process, source = (
                    fitted["reserved_mb"] + self.context_mb if known else None,
                    "reserved + context",
                )
            what, is_held = f"{name} at {batch}", batch in held_out
            rows.append(
                [
                    *(batch, row["verdict"], row["peak_allocated_mb"], reserved, process, source),
                    self.error(f"{what}, from the model", alone["peak_mb"], process, 0.15),
                    self.error(what, alone["reserved_mb"], reserved, float("inf")),
                    self.error(f"{what}, from the run", fitted_process, process, 0.03) if is_held else None,
                    self.error(what, fitted["reserved_mb"], reserved, float("inf")) if is_held else None,
                ]
            )
        header = ["batch", "verdict", "allocated", "reserved", "process", "process from"]
        header += ["model: process", "model: reserved", "run: process", "run: reserved"]
        return table(f"estimate, {name} (MiB, and the error)", header, rows)


def operations(report: Any) -> str:
    top = (report["profile"] or {}).get("operations", [])
    rows = [[f"`{op['name']}`", op["gpu_ms"], op["cpu_ms"], op["calls"]] for op in top]
    findings = "".join(f"\n{finding['level']}: {finding['message']}" for finding in report["findings"])
    return "\n" + table("Its profile", ["operation", "GPU ms", "CPU ms", "calls"], rows) + "\n" + findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse without a GPU")
    cpu, began = parser.parse_args().cpu, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(cpu, Path(folder))
        shared: list[Callable[[], str]] = [bench.script_validate, bench.script_vram, bench.doctor]
        shared += [partial(bench.estimate, name) for name in BATCHES]
        # What nvidia-smi must see alone runs first. Each stage ends by its second.
        for until, checks in [(22, [bench.worker_vram]), (45, [bench.worker_validate]), (120, shared)]:
            bench.deadline = began + until * (10 if cpu else 1)
            with ThreadPoolExecutor(2 if cpu else len(checks)) as pool:
                for done in as_completed([pool.submit(check) for check in checks]):
                    try:
                        print(f"{done.result()}\n\nDone at {time.monotonic() - began:.0f} s.", flush=True)
                    except Exception as error:
                        bench.misses.append(repr(error))
                        print(f"\n```\n{traceback.format_exc(-2)}```", flush=True)
    print(f"\n### {len(bench.misses)} misses\n", *(f"- {miss}" for miss in bench.misses), sep="\n")
    return bool(bench.misses)


if __name__ == "__main__":
    sys.exit(main())
