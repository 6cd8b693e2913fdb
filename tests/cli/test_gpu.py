"""Against a stand-in NVML. tests/gpu shows the same on a real GPU."""

import os
import subprocess

import pytest
from cli.driver import by_cell, fake

ONE = ["grid", "--batch=8", "--workers=0", "--out=out", "--warmup-steps=1", "--measure-steps=30"]
PACED = "steps(100, pace=0.04)"


@pytest.fixture
def neighbour():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("visible", ["1", "GPU-bb", "1,0"])
def test_figures_are_of_the_trials_own_gpu_and_processes(here, nvml, neighbour, visible):
    nvml("gpu 1 GPU-bbbb Stand-in 20000 0 7 0")
    nvml(f"process 0 {neighbour.pid} {neighbour.pid} 9000")
    nvml(f"process 1 {neighbour.pid} {neighbour.pid} 100")
    here.env["CUDA_VISIBLE_DEVICES"] = visible
    code = f"os.fork() or (take_gpu(1000, 1), hang()); take_gpu(3000, 1); {PACED}"
    cell = here.json(*ONE, *fake(code))["best"]
    assert (cell["peak_vram_mb"], cell["vram_pct"], cell["avg_gpu_util"]) == (4000, 20, 7)
    assert cell["samples_per_joule"] == pytest.approx(100 / 200, rel=0.1) and cell["disturbed"] is None
    assert here.trials()[0]["gpu_uuid"] == "GPU-bbbb"


def test_the_larger_of_the_reported_and_the_sampled_peak_counts(here, nvml):
    cell = here.json(*ONE, *fake("take_gpu(1000); steps(100, pace=0.02, peak_vram_mb=1500)"))["best"]
    assert (cell["peak_vram_mb"], cell["total_vram_mb"], cell["vram_source"]) == (1500, 10000, "trial")


def test_unknown_memory_passes_with_a_warning(here, nvml):
    done = here.run(*ONE, *fake())
    assert "GPU memory is unknown" in done.stdout and here.trials()[0]["peak_vram_mb"] is None


def test_under_a_hosts_pids_the_figure_is_marked_as_device_wide(here, nvml):
    nvml("gpu 0 GPU-aaaa Stand-in 10000 300 0 0")
    cell = here.json(*ONE, *fake(f"take_gpu(2000, shown_as=99_999_999); {PACED}"))["best"]
    assert (cell["peak_vram_mb"], cell["vram_source"], cell["disturbed"]) == (2000, "device", None)


def test_a_neighbour_is_announced_and_an_oom_beside_it_rules_nothing_out(here, nvml, neighbour):
    nvml(f"process 0 {neighbour.pid} {neighbour.pid} 6000")
    code = f"b >= 16 and os.path.exists('/proc/{neighbour.pid}') and die(CUDA_OOM); steps(b)"
    done = here.run(*ONE, "--batch=8..32", "--confirm=0", *fake(code))
    assert f"pid {neighbour.pid}" in done.stderr.split("[1/")[0] and "disturbed" in done.stdout
    assert sorted(here.calls()) == [(8, 0), (16, 0), (16, 0), (32, 0), (32, 0)]
    neighbour.kill()
    neighbour.wait()
    assert here.json("resume", "out")["best"]["batch_size"] == 32


@pytest.mark.parametrize(
    ("trouble", "over", "named"),
    [
        (f"process 0 {{0}} {os.getpid()} 500", "", f"pid {os.getpid()}"),
        ("gpu 0 GPU-aaaa Stand-in 10000 0 0 64", "gpu 0 GPU-aaaa Stand-in 10000 0 0 5", "heat"),
    ],
    ids=["newcomer", "heat"],
)
def test_a_disturbed_trial_is_marked_and_measured_again(here, nvml, trouble, over, named):
    code = f"""
append(os.environ['FAKE_NVML'], {trouble!r}.format(os.getpid()) if attempt == 1 else {over!r})
take_gpu(1000); steps(50 * attempt, pace=0.04)"""
    cell = here.json(*ONE, *fake(code))["best"]
    assert (cell["ips"], cell["disturbed"]) == (pytest.approx(100), None)
    assert named in here.trials()[0]["disturbed"] and here.trials()[1]["purpose"] == "retry"


def test_the_next_trial_waits_until_the_memory_is_back(here, nvml):
    code = f"""
append('seen', open(os.environ['FAKE_NVML']).readlines()[-1].strip())
b == 8 and append(os.environ['FAKE_NVML'], 'gpu 0 GPU-aaaa Stand-in 10000 1000 0 0')
take_gpu(1000); {PACED}"""
    parent = here.start(*ONE, "--batch=8,16", "--confirm=0", "--format=json", *fake(code))
    with pytest.raises(subprocess.TimeoutExpired):
        parent.wait(4)
    nvml(freed := "gpu 0 GPU-aaaa Stand-in 10000 0 0 0")
    assert parent.wait(60) == 0 and here.lines("seen")[1] == freed
    assert len(by_cell(here.json("report", "out"))) == 2
