"""Has `orchestrate` make one of each kind of JSON, with its optional parts filled in."""

import json
import os
import shutil

from release.stored import unpack
from snapshots.jobs import GRID, JOBS, SCRIPT, Job


def paths(value, prefix=""):
    """Such as `best.ips` and `trials[].ips`."""
    if isinstance(value, list):
        return {path for item in value for path in paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return set()
    named = {f"{prefix}.{key}".lstrip(".").replace(" ", "~"): item for key, item in value.items()}
    return set(named).union(*(paths(item, path) for path, item in named.items()))


def json_keys(here):
    """Needs the `nvml` fixture."""
    found = {}

    def add(name, document):
        found.setdefault(name, set()).update(paths(document))

    def add_run(job):
        words = job.prepare(here)
        add(words[0], here.json(words[0], "--fresh", *words[1:]))
        add("run.json", json.loads((here.path / "out/run.json").read_text()))
        for trial in here.trials():
            add("trial file", trial)

    grid = "--batch 64,128 --workers 0 --confirm 0 --baseline 64,0 --gpus 0"
    events = "emit(event='diverted', path='/a', action='write'); emit(event='warning', message='a')"
    add_run(Job(f"grid {grid} {SCRIPT}", events + GRID))
    add_run(JOBS["vram"])
    add_run(JOBS["validate"])

    shutil.rmtree(here.path / "out")
    for name in ("grid", "slower", "vram", "pytorch"):
        unpack(name, here.path).rename(here.path / name)
    add("report", here.json("report", "grid"))
    add("report", here.json("report", "pytorch"))
    add("compare", here.json("compare", "grid", "slower"))
    add("estimate", here.json("estimate", "--model=gpt", "--batch=4,512"))
    add("estimate from a run", here.json("estimate", "vram", "--batch=1024"))

    with open(here.env["FAKE_NVML"], "a") as state:
        state.write(f"process 0 {os.getpid()} {os.getpid()} 8000\n")
    here.run("monitor", "--format=json", "--output=peaks.json", "--", "true")
    add("monitor", json.loads((here.path / "peaks.json").read_text()))
    here.env["ORCHESTRATE_WORKER"] = "false"
    add("doctor", here.json("doctor", "--python=./missing"))
    return found
