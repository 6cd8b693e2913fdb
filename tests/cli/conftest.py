import subprocess
from pathlib import Path

import pytest
from cli.driver import BINARY, Workplace


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    assert BINARY.is_file(), f"{BINARY} is missing: scripts/test builds it"
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def here(tmp_path, cache):
    workplace = Workplace(tmp_path, cache)
    yield workplace
    for process in workplace.started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(__file__).with_name("fake_nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


@pytest.fixture
def nvml(here, nvml_library):
    """Gives the workplace two idle GPUs of 10,000 MiB, and a function that adds a line to their state."""
    state = here.path / "nvml.txt"
    here.env.update(LD_LIBRARY_PATH=str(nvml_library), FAKE_NVML=str(state))
    del here.env["CUDA_VISIBLE_DEVICES"]

    def add(line):
        with state.open("a") as file:
            file.write(line + "\n")

    add("gpu 0 GPU-aaaa Stand-in 10000 0 0 0")
    add("gpu 1 GPU-bbbb Stand-in 10000 0 0 0")
    return add
