"""Runs orchestrate-worker against the libtorch of this Python, and collects what it reported."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Trial:
    exit_code: int | None  # None if it ran out of time
    seconds: float
    stderr: str
    record: dict[str, Any]
    events: list[dict[str, Any]]

    @property
    def steps(self) -> list[dict[str, Any]]:
        return [event for event in self.events if "event" not in event]

    @property
    def facts(self) -> dict[str, Any]:
        return {k: v for event in self.events if event.get("event") == "facts" for k, v in event.items()}

    def rate(self) -> float:
        if self.exit_code != 0:
            sys.exit(f"the worker failed with exit code {self.exit_code}:\n{self.stderr}")
        return float(self.record["ips"])


def binary() -> Path:
    default = Path(__file__).resolve().parents[2] / "target/release/orchestrate-worker"
    path = Path(os.environ.get("ORCHESTRATE_WORKER", default)).absolute()
    if not path.is_file():
        sys.exit(f"error: no worker at {path}\nhint: build it, or set ORCHESTRATE_WORKER")
    return path


def library_path() -> str:
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        sys.exit("error: this Python has no torch\nhint: run the script with .venv/bin/python")
    folders = [str(Path(spec.origin).parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    return os.pathsep.join(filter(None, folders))


def run(
    batch: int, workers: int, warmup: int, measure: int, settings: Mapping[str, object], timeout: float = 600
) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        record, events = Path(folder, "record.json"), Path(folder, "events.jsonl")
        events.touch()
        command = [str(binary()), f"-b{batch}", f"-w{workers}", f"-o{record}"]
        command += [f"--warmup_steps={warmup}", f"--measure_steps={measure}"]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        env = {"LD_LIBRARY_PATH": library_path(), "ORCHESTRATE_EVENTS": str(events), "RUST_BACKTRACE": "1"}
        began = time.monotonic()
        exit_code: int | None
        try:
            done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, timeout=timeout)
            exit_code, stderr = done.returncode, done.stderr
        except subprocess.TimeoutExpired as expired:
            exit_code, stderr = None, expired.stderr or b""
        return Trial(
            exit_code,
            time.monotonic() - began,
            stderr.decode(errors="replace"),
            json.loads(record.read_text()) if record.exists() else {},
            [json.loads(line) for line in events.read_text().splitlines()],
        )
