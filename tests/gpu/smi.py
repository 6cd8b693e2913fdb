"""nvidia-smi as the reference for what `orchestrate` reads."""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager

import pytest

GPU = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]


def command(fields):
    return ["nvidia-smi", f"--id={GPU}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]


def query(fields):
    return subprocess.check_output(command(fields), text=True, timeout=30).strip().split(", ")


def used_mb():
    return float(query("memory.used")[0])


@contextmanager
def peaks():
    """Afterwards holds the most memory and utilisation that nvidia-smi saw, and the memory's growth."""
    seen, before = {}, used_mb()
    polling = [*command("memory.used,utilization.gpu"), "--loop-ms=50"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(polling, stdout=log) as poller:
            try:
                yield seen
            finally:
                poller.send_signal(signal.SIGINT)
        log.seek(0)
        samples = re.findall(r"^(\d+), (\d+)\n", log.read(), re.M)
    seen["memory"], seen["busy"] = (max(map(float, column)) for column in zip(*samples))
    seen["growth"] = seen["memory"] - before


def agree(figure, ours, theirs, within=0.02, rounding=0):
    """`pytest -rP` shows the figures."""
    print(f"{figure}: {ours} against {theirs}")
    assert ours == pytest.approx(theirs, rel=within, abs=rounding), figure
