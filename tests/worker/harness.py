"""Runs the real worker binary, by default on the CPU, each time in a folder of its own."""

from __future__ import annotations

import json
import os
import resource
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WORKER = Path(os.environ.get("ORCHESTRATE_WORKER", ROOT / "target/release/orchestrate-worker")).absolute()


@dataclass
class Outcome:
    code: int
    stderr: str
    record: dict | None
    events: list[dict]

    @property
    def steps(self):
        return [event for event in self.events if "event" not in event]

    @property
    def losses(self):
        assert self.code == 0, self.stderr
        return [step["loss"] for step in self.steps]

    @property
    def facts(self):
        return {k: v for event in self.events if event.get("event") == "facts" for k, v in event.items()}

    def failure(self, code, status, cause):
        """Checks that the exit code, the record and stderr tell one story, and returns stderr."""
        assert (self.code, self.record["status"], self.record["cause"]) == (code, status, cause), self.stderr
        error, hint = self.stderr.splitlines()
        assert error == f"error: {self.record['error']}"
        assert hint.startswith("hint: ")
        assert self.record["ips"] is None
        return self.stderr


class Worker:
    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder
        self.record, self.events = folder / "trial_result.json", folder / "events.jsonl"

    def start(self, *flags, batch=4, workers=0, warmup=0, steps=3, env=None, memory=None, **settings):
        if not self.binary.is_file():
            build = "cargo build --release -p orchestrate-worker --bins --examples"
            pytest.fail(f"{self.binary} is missing: run `{build}`, or set ORCHESTRATE_WORKER")
        self.record.unlink(missing_ok=True)
        self.events.write_text("")
        command = [
            self.binary,
            "-b",
            batch,
            "-w",
            workers,
            "--warmup_steps",
            warmup,
            "--measure_steps",
            steps,
        ]
        command += [*flags, *(f"--set={key}={value}" for key, value in settings.items())]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ORCHESTRATE_", "RUST_"))}
        ours = {"CUDA_VISIBLE_DEVICES": "", "ORCHESTRATE_EVENTS": str(self.events)}
        return subprocess.Popen(
            [str(part) for part in command],
            cwd=self.folder,
            env={**inherited, **ours, **(env or {})},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=memory and (lambda: resource.setrlimit(resource.RLIMIT_AS, (memory, memory))),
        )

    def __call__(self, *flags, **options):
        with self.start(*flags, **options) as process:
            try:
                stderr = process.communicate(timeout=120)[1]
            finally:
                process.kill()
        record = json.loads(self.record.read_text()) if self.record.exists() else None
        return Outcome(process.returncode, stderr, record, self.read_events())

    def read_events(self):
        return [json.loads(line) for line in self.events.read_text().split("\n")[:-1]]
