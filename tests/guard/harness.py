"""Runs scripts under the Python guard alone, in a temporary project, and then looks at the real files."""

import hashlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

PROBE = Path(__file__).resolve().parents[2] / "python/probe"
SCRIPTS = Path(__file__).parent / "scripts"
# Further interpreters to check, separated by colons. They need no packages.
PYTHONS = [sys.executable, *filter(None, os.environ.get("GUARD_TEST_PYTHONS", "").split(":"))]

SITECUSTOMIZE = """
import os
exec(os.environ.get("BEFORE_GUARD", ""))
from orchestrate_probe import guard
caches = [[("TORCH_HOME", "hub"), ("HOME", ".cache/torch/hub")], [("TRITON_CACHE_DIR", "")]]
orders = {"caches": caches, "cache_names": ["__pycache__"], "temporary": os.environ["TEMPORARY"]}
guard.install(os.environ["SCRATCH"], os.environ["RUN_DIR"], "SELF_REPORTING" in os.environ, orders)
"""


def snapshot(folder, skip=None):
    """Every entry's mode, and a file's content and time or a link's target."""
    entries = {}
    for path in sorted(folder.rglob("*")):
        if skip is not None and (path == skip or skip in path.parents):
            continue
        stat = path.lstat()
        if path.is_symlink():
            detail = os.readlink(path)
        elif path.is_file():
            detail = hashlib.sha256(path.read_bytes()).hexdigest(), stat.st_mtime_ns
        else:
            detail = None
        entries[str(path.relative_to(folder))] = stat.st_mode, detail
    return entries


class Project:
    def __init__(self, base):
        self.base = base
        self.folder = base / "project"
        self.run_dir = self.folder / "runs/job"
        self.site = base / "site"
        self.trials = 0
        for folder in (self.run_dir, self.site, base / "home"):
            folder.mkdir(parents=True)
        (self.site / "sitecustomize.py").write_text(SITECUSTOMIZE)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def module(self, name, source):
        (self.site / f"{name}.py").write_text(textwrap.dedent(source))

    def snapshot(self):
        return snapshot(self.folder, skip=self.run_dir)

    def start(self, script, *args, python=sys.executable, **variables):
        self.trials += 1
        self.scratch = self.run_dir / f"scratch-{self.trials}"
        self.scratch.mkdir()
        self.events_file = self.run_dir / f"events-{self.trials}"
        self.events_file.touch()
        if isinstance(script, str):
            self.module("script", script)
            script = self.site / "script.py"
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.base / "home"),
            "PYTHONPATH": f"{self.site}:{PROBE}",
            "SCRATCH": str(self.scratch),
            "TEMPORARY": str(self.base / "tmp"),
            "RUN_DIR": str(self.run_dir),
            "ORCHESTRATE_EVENTS": str(self.events_file),
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            **variables,
        }
        return subprocess.Popen(
            [python, str(script), *map(str, args)],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, script, *args, **options):
        process = self.start(script, *args, **options)
        output, errors = process.communicate()
        assert process.returncode == 0 and "Error in sitecustomize" not in errors, errors
        return output

    def run_and_kill(self, script, **options):
        """Sends SIGKILL once the script has printed `now`."""
        process = self.start(script, **options)
        line = process.stdout.readline()
        process.kill()
        assert line == "now\n", process.communicate()[1]
        process.communicate()
