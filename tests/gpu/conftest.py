"""These tests need an idle NVIDIA GPU of 20 GiB or more, and run one at a time."""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest
from cli.conftest import cache, here  # noqa: F401
from cli.driver import ROOT, wait_for
from gpu.smi import GPU, query, used_mb
from worker.harness import WORKER

# Found without an import, so that this process never touches the GPU.
LIBRARIES = Path(importlib.util.find_spec("torch").origin).parent / "lib"
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": GPU,
    "ORCHESTRATE_WORKER": str(WORKER),
    "LD_LIBRARY_PATH": ":".join(filter(None, [str(LIBRARIES), os.environ.get("LD_LIBRARY_PATH")])),
    "PYTHONPATH": str(ROOT / "python"),
}


@pytest.fixture(scope="session", autouse=True)
def a_gpu():
    try:
        query("name")
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.exit(f"tests/gpu needs an NVIDIA GPU, and nvidia-smi shows none: {error}", returncode=1)
    assert "PYTEST_XDIST_WORKER" not in os.environ, "each test needs the GPU to itself: leave out -n"


@pytest.fixture(autouse=True)
def on_the_gpu(here):  # noqa: F811
    here.env.update(ENVIRONMENT)
    idle = used_mb()
    yield
    for process in here.started:
        process.kill()
    wait_for(lambda: used_mb() <= idle + 16, 10)
