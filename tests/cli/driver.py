"""Drives the real `orchestrate` binary in a temporary folder."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("ORCHESTRATE_BINARY", ROOT / "target/release/orchestrate")).absolute()
# Python 3.9 with torch 2.0.
OLDEST_PYTHON = Path(
    os.environ.get("ORCHESTRATE_TEST_OLD_PYTHON", ROOT / ".venv/oldest/bin/python")
).absolute()
FAKE_TRIAL = Path(__file__).with_name("fake_trial.py")


def fake(code="steps()", output=False):
    """The end of a command line whose trials run `code` in fake_trial.py."""
    return ["--", sys.executable, str(FAKE_TRIAL), code, *(["{output}"] if output else [])]


def wait_for(fact, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := fact()):
        assert time.monotonic() < deadline, "it did not come about in time"
        time.sleep(0.005)
    return found


def shown_by(process, ours, theirs):
    """All that the process writes to its end of a terminal. It must succeed."""
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert process.wait() == 0
    return shown.decode()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def words_of(result):
    return " ".join((result.stdout + result.stderr).split())


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def by_cell(report):
    return {(cell["batch_size"], cell["num_workers"]): cell for cell in report["trials"]}


def best(report):
    return report["best"] and (report["best"]["batch_size"], report["best"]["num_workers"])


class Workplace:
    """A working directory, and the environment in which commands run there."""

    def __init__(self, path, cache):
        self.path = path
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env.update(XDG_CACHE_HOME=str(cache), CUDA_VISIBLE_DEVICES="")
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"
        self.started = []

    def start(self, *args, wrapper=(), **options):
        defaults = dict(
            cwd=self.path, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        process = subprocess.Popen([*wrapper, BINARY, *map(str, args)], **{**defaults, **options})
        self.started.append(process)
        return process

    def run(self, *args, code=0, **options):
        process = self.start(*args, **options)
        stdout, stderr = process.communicate(timeout=600)
        assert code is None or process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def json(self, command, *args, **options):
        return json.loads(self.run(command, "--format", "json", *args, **options).stdout)

    def lines(self, name):
        path = self.path / name
        return path.read_text().splitlines() if path.exists() else []

    def calls(self):
        """The cell of each fake trial that has started, in order."""
        return [tuple(map(int, line.split())) for line in self.lines("calls")]

    def trial_files(self, out="out"):
        return sorted((self.path / out / "trials").glob("*.json"))

    def trials(self, out="out"):
        stored = [json.loads(path.read_text()) for path in self.trial_files(out)]
        return sorted(stored, key=lambda trial: trial["sequence"])

    def survivors(self):
        return [pid for pid in self.lines("pids") if is_alive(pid)]
