"""Run folders that release f5bf001 wrote, with their jobs. A line of runs/NAME.jsonl is [path, contents]."""

import json
import re
from pathlib import Path

RUNS = Path(__file__).with_name("runs")
NAMES = sorted(path.stem for path in RUNS.glob("*.jsonl"))
PROJECT = "/home/user/project"


def unpack(name, folder):
    """Writes the job's files and the run folder `out`, as if the run had been made in `folder`."""
    for line in (RUNS / f"{name}.jsonl").read_text().replace(PROJECT, str(folder)).splitlines():
        path, contents = json.loads(line)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(contents if isinstance(contents, str) else json.dumps(contents, indent=2))
    return folder / "out"


def edit(path, **keys):
    path.write_text(json.dumps({**json.loads(path.read_text()), **keys}))


def lists(name):
    """A file of `[title]` lines, each followed by its words."""
    parts = re.split(r"^\[(.+)\]$", RUNS.with_name(name).read_text(), flags=re.M)
    return {title: words.split() for title, words in zip(parts[1::2], parts[2::2])}
