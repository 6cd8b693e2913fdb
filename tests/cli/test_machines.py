"""Desktops, laptops, WSL2, unified memory, mixed GPUs and old drivers, as the stand-in NVML shows them."""

import os
import subprocess

import pytest
from cli.driver import best, by_cell, fake

GRID = ["grid", "--workers=0", "--out=out", "--warmup-steps=1", "--measure-steps=10", "--confirm=0"]
# CUDA counts the second card of the bus first.
CUDA = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal < 2 ? 0 : 101; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device ? 0x11 : 0x22, 16); return 0; }
"""


def causes(report):
    return {batch: cell["cause"] for (batch, _), cell in by_cell(report).items()}


def warnings(report):
    return " ".join(finding["message"] for finding in report["findings"])


@pytest.mark.parametrize("desktop", ["listed", "wsl"])
def test_a_desktops_memory_is_no_neighbour_and_an_oom_beside_it_prunes(here, nvml, desktop):
    if desktop == "listed":
        # The display server, and a browser that also computes.
        nvml(f"gpu 0 GPU-aaaa Stand-in 10000 1800 15 0\ndraws 0 1 1800\ndraws 0 {os.getpid()} 400")
        nvml(f"process 0 {os.getpid()} {os.getpid()} 400")
    else:
        nvml("gpu 0 GPU-aaaa Stand-in 10000 2200 15 0")
        here.env["WSL_DISTRO_NAME"] = "Ubuntu"
    done = here.run(*GRID, "--batch=8..64", *fake("b >= 16 and die(CUDA_OOM); steps(b)"))
    assert sorted(here.calls()) == [(8, 0), (16, 0)]
    assert "another process" not in done.stderr and "disturbed" not in done.stdout


def test_a_game_is_no_desktop(here, nvml):
    nvml("gpu 0 GPU-aaaa Stand-in 10000 6000 0 0\ndraws 0 1 6000")
    here.run(*GRID, "--batch=8..32", *fake("b >= 16 and die(CUDA_OOM); steps(b)"))
    assert (32, 0) in here.calls()


@pytest.mark.parametrize("spill", ["take_gpu(9900); hang()", "steps(b, peak_vram_mb=14000)"])
def test_under_wsl_a_trial_that_outgrows_the_gpu_is_out_of_memory(here, nvml, spill):
    here.env["WSL_DISTRO_NAME"] = "Ubuntu"
    report = here.json(*GRID, "--batch=8..32", *fake(f"if b == 8: steps(b)\nelse: {spill}"))
    assert causes(report) == {8: None, 16: "gpu_oom", 32: "pruned"}


def test_elsewhere_a_full_gpu_is_left_to_raise_its_own_error(here, nvml):
    report = here.json(*GRID, "--batch=8", *fake("take_gpu(9900); steps(8, count=20, pace=0.1)"), code=1)
    assert causes(report) == {8: None}


def test_a_gpu_that_uses_host_memory_is_full_when_the_host_is(here, nvml):
    nvml("gpu 0 GPU-aaaa Unified 0 0 0 0")
    (here.path / "meminfo").write_text("MemTotal: 4000000 kB\nMemAvailable: 3000000 kB\n")
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    wrapper += ['mount --bind meminfo /proc/meminfo && exec "$@"', "sh"]
    fill = "os.write(os.open('meminfo', os.O_WRONLY), b'MemTotal: 4000000 kB\\nMemAvailable: 0000100 kB')"
    report = here.json(*GRID, "--batch=8", *fake(f"{fill}; hang()"), wrapper=wrapper, code=1)
    assert causes(report) == {8: "gpu_oom"}


def test_a_laptop_that_always_throttles_is_measured_once_more_and_not_twice_over(here, nvml):
    nvml("gpu 0 GPU-aaaa Laptop 10000 0 0 32")
    report = here.json(*GRID, "--batch=8..32", *fake("steps(b, count=5); time.sleep(1.5); steps(b)"))
    assert len(here.calls()) == 4 and best(report) == (32, 0)
    assert not any(cell["disturbed"] for cell in report["trials"])
    assert "normal state" in warnings(report)


def test_unlike_gpus_are_counted_as_cuda_counts_them(here, nvml):
    small, large = ("GPU-" + "-".join(digit * n for n in (8, 4, 4, 4, 12)) for digit in "12")
    nvml(f"gpu 0 {small} Small 4000 0 0 0\ngpu 1 {large} Large 20000 0 0 0")
    library = ["cc", "-shared", "-fPIC", "-o", here.path / "libcuda.so.1", "-xc", "-"]
    subprocess.run(library, input=CUDA, text=True, check=True)
    here.env["LD_LIBRARY_PATH"] += f":{here.path}"
    code = "append('seen', os.environ['CUDA_DEVICE_ORDER'] + os.environ['CUDA_VISIBLE_DEVICES']); steps()"
    report = here.json(*GRID, "--batch=8", "--gpus=0", *fake(code))
    assert report["best"]["total_vram_mb"] == 20000 and here.lines("seen") == ["PCI_BUS_ID1"]


def test_the_report_names_the_card_that_the_job_chose(here, nvml):
    nvml("gpu 1 GPU-bbbb Large 20000 0 0 0")
    # Under a host's pids only the growth tells, and the first card's has another cause.
    code = "take_gpu(200, 0, 99_999_998); take_gpu(5000, 1, 99_999_999); time.sleep(1.5); steps()"
    report = here.json(*GRID, "--batch=8", *fake(code))
    assert (report["best"]["vram_pct"], report["hardware"]["gpus"][0]["name"]) == (25, "Large")


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        ("driver 550.54 12040", "needs a driver for CUDA 13, and driver 550.54 is for CUDA 12"),
        ("capability 0 7 0\ncapability 1 7 0", "older than Turing"),
        ("", "orchestrate doctor"),
    ],
)
def test_a_job_that_falls_back_to_the_cpu_is_told_why(here, nvml, machine, said):
    nvml(machine)
    code = "emit(event='facts', device='cpu', versions={'torch': '2.11.0+cu130'}); steps()"
    done = here.run(*GRID, "--batch=8", *fake(code))
    for shown in (done.stderr, " ".join(done.stdout.split())):
        assert "trained on the CPU" in shown and said in shown


def test_the_workers_libtorch_is_held_against_the_driver_before_any_trial(here, nvml):
    nvml("driver 550.54 12040")
    (here.path / "torch").mkdir()
    (here.path / "torch/build-version").write_text("2.11.0+cu130")
    (here.path / "worker").write_text("#!/bin/sh\nexit 1")
    (here.path / "worker").chmod(0o755)
    here.env.update(LIBTORCH=str(here.path / "torch"), ORCHESTRATE_WORKER=str(here.path / "worker"))
    first = here.run(*GRID, "--batch=8", code=1).stderr.split("[1/")[0]
    assert "needs a driver for CUDA 13" in first and "device=cpu" in first
    assert "CUDA 13" not in here.run(*GRID, "--batch=8", "--fresh", "--set=device=cpu", code=1).stderr
