"""What the benchmarks of the `orchestrate` command share."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("ORCHESTRATE_BINARY", ROOT / "target/release/orchestrate")).absolute()


def command(*words: object) -> list[str]:
    """A first word with spaces is split; the others are passed as they are."""
    return [str(BINARY), *str(words[0]).split(), *map(str, words[1:])]


def trials(out: Path) -> list[dict[str, Any]]:
    stored = [json.loads(path.read_text()) for path in out.glob("trials/*.json")]
    return sorted(stored, key=lambda trial: trial["sequence"])


def timed(words: list[str]) -> float:
    began = time.monotonic()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.monotonic() - began


def wait_for(fact: Callable[[], object], seconds: float = 120) -> float:
    """Returns how long it took."""
    began = time.monotonic()
    while not fact():
        if time.monotonic() - began > seconds:
            raise TimeoutError(f"waited {seconds} s in vain")
        time.sleep(0.02)
    return time.monotonic() - began
