"""`vram`, `validate`, `monitor` and `doctor` against nvidia-smi and torch's own counters."""

import json
import sys
from pathlib import Path

from cli.driver import BINARY
from gpu.smi import agree, peaks, query, used_mb

RESNET = ["--model=resnet50", "--set=data=device"]
SCRIPT = ["--", sys.executable, Path(__file__).with_name("script.py")]
# nvidia-smi rounds to whole MiB, and an idle GPU holds a few.
SMI = {"rounding": 4}


def test_vram_and_monitor_see_the_workers_memory(here):
    vram = [BINARY, "vram", "--format=json", *RESNET, "--batch=128", "--steps=60"]
    with peaks() as seen:
        (row,) = here.json("monitor", "--output=peaks.json", "--", *vram)["batches"]
    watched = json.loads((here.path / "peaks.json").read_text())
    agree("vram: process, MiB", row["peak_process_mb"], seen["growth"], **SMI)
    agree("monitor: the GPU's peak, MiB", watched["gpus"][0]["peak_mb"], seen["memory"], **SMI)
    agree("monitor: the command's peak, MiB", watched["command"]["peak_vram_mb"], seen["growth"], **SMI)
    agree("monitor: peak utilisation", watched["gpus"][0]["peak_gpu_util"], seen["busy"], 0.25, **SMI)


def test_validate_trains_and_profiles_the_worker(here):
    limits = ["--set=samples=4096", "--set=vram_limit_mb=14000"]
    report = here.json("validate", *RESNET, *limits, "--batch=256,512", "--workers=0", "--epochs=3")
    run, profile = report["training"], report["profile"]
    levels = run["machine"]["gpu"]
    assert (report["failed"], run["samples"]) == ([512], 3 * 4096)
    agree("reserved before the OOM, MiB", report["batches"][-1]["peak_reserved_mb"], 14000, 0.15)
    agree("the GPU's growth, MiB", levels["peak_mb"] - levels["before_mb"], run["peak_process_mb"])
    agree("the GPU afterwards, MiB", levels["after_mb"], used_mb(), **SMI)
    step_ms = 1000 * run["batch_size"] / run["ips"]
    agree("GPU time of a profiled step, ms", profile["gpu_ms"] / profile["steps"], step_ms, 0.15)


def test_vram_reads_what_a_script_reads_alone(here):
    own = json.loads(here.run("monitor", *SCRIPT).stdout.splitlines()[-1])
    report = here.json("vram", "--batch=64,128,2048", *SCRIPT)
    _, row, too_large = report["batches"]
    assert too_large["verdict"] == "too_little_data"
    agree("parameters", report["parameters"], own["parameters"], 0)
    agree("the model, MiB", report["model_vram_mb"], own["model_mb"], 0.2)
    agree("allocated, MiB", row["peak_allocated_mb"], own["allocated_mb"])
    agree("reserved, MiB", row["peak_reserved_mb"], own["reserved_mb"])


def test_validate_trains_and_profiles_a_script(here):
    report = here.json("validate", "--batch=128", "--workers=0", "--epochs=2", "--out=out", *SCRIPT)
    log = here.lines(f"out/trials/{report['batches'][0]['trial_id']}.log")
    run, own = report["training"], json.loads([line for line in log if line.startswith("{")][-1])
    assert run["samples"] == 2048
    agree("allocated, MiB", run["peak_allocated_mb"], own["allocated_mb"])
    agree("reserved, MiB", run["peak_reserved_mb"], own["reserved_mb"])
    assert report["profile"]["gpu_ms"] > 0


def test_doctor(here):
    report = here.json("doctor", "--python", sys.executable)
    assert report["worker"]["starts"] and report["python"]["uses_gpu"]
    (gpu,) = report["hardware"]["gpus"]
    *facts, total = query("name,compute_cap,driver_version,memory.total")
    assert [gpu["name"], gpu["compute_capability"], report["hardware"]["driver"]] == facts
    agree("total, MiB", gpu["total_mb"], float(total), 0.001)
