"""A real NaN, real failed allocations, and a GPU or libtorch that cannot be used."""

import subprocess

import pytest

GIB = 1 << 30

# A driver with one GPU, and far too few functions for the CUDA runtime to start on it.
DRIVER = """
int cuInit(unsigned) { return %d; }
int cuDeviceGet(int* device, int) { *device = 0; return 0; }
int cuDeviceTotalMem_v2(unsigned long* bytes, int) { *bytes = 1ul << 34; return 0; }
int cuDeviceGetAttribute(int* value, int, int) { *value = 9; return 0; }
"""


def library(folder, name, source):
    command = ["c++", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc++", "-", "-o", folder / name]
    subprocess.run(command, input=f'extern "C" {{ {source} }}', text=True, check=True)
    return {"LD_PRELOAD": str(folder / name)}


def test_a_nan_loss_exits_138(worker):
    run = worker(lr=1e30, workers=1, steps=1_000_000_000)
    assert f"at step {len(run.steps)}" in run.failure(138, "NAN_LOSS", "nan")
    assert run.steps[-1]["loss"] in ("NaN", "Infinity")
    assert all(isinstance(step["loss"], float) for step in run.steps[:-1])


@pytest.mark.parametrize(
    "job",
    [
        pytest.param({"batch": 1 << 21, "workers": 1}, id="in a loader worker"),
        pytest.param({"model": "gpt", "width": 12 << 16}, id="while the model is built"),
        pytest.param({"model": "gpt", "layers": 1, "width": 12, "batch": 64}, id="in the forward pass"),
    ],
)
def test_a_failed_allocation_exits_137(worker, job):
    message = worker(memory=4 * GIB, threads=1, **job).failure(137, "OOM", "host_oom")
    assert "can't allocate memory" in message and "unwrap" not in message


def test_cuda_without_a_gpu_is_an_error(worker):
    assert "no NVIDIA GPU is visible" in worker(device="cuda").failure(1, "CRASH", "bad_config")


@pytest.mark.parametrize("init", [0, 803], ids=["libtorch cannot start", "the driver is broken"])
def test_an_unusable_gpu_is_never_a_quiet_cpu_run(worker, init):
    env = library(worker.folder, "libcuda.so.1", DRIVER % init)
    assert "cannot use the GPU" in worker(env=env, vram_limit_mb=99).failure(1, "CRASH", "bad_config")
    assert worker(env=env, device="cpu").code == 0


def test_a_driver_with_no_visible_gpu_means_the_cpu(worker):
    run = worker(env=library(worker.folder, "libcuda.so.1", DRIVER % 100))
    assert (run.code, run.facts["device"]) == (0, "cpu")


def test_another_release_of_libtorch_is_named(worker):
    source = "unsigned long aoti_torch_abi_version() { return 2ul << 56 | 13ul << 48; }"
    message = worker(env=library(worker.folder, "libother.so", source)).failure(1, "CRASH", "bad_config")
    assert "needs libtorch 2.11, but loaded 2.13.0" in message
