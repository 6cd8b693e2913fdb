"""Jobs for the protection tests, and what they leave behind."""

import sys

from guard.harness import snapshot
from protection.machines import SCRIPTS

ONE = ["grid", "--batch=8", "--workers=0", "--confirm=0", "--warmup-steps=2", "--measure-steps=5"]


def python(code="pass"):
    """The end of a command line whose trials run `code`, and then take steps."""
    return ["--", sys.executable, SCRIPTS / "job.py", code, "{batch}", "{workers}"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_of(folder):
    """A snapshot, without the runs."""
    return {name: entry for name, entry in snapshot(folder).items() if "runs" not in name.split("/")}


def log_of(folder):
    return "".join(path.read_text() for path in sorted(folder.glob("runs/*/trials/*.log")))


def listed(report, folder):
    return {(change["path"].removeprefix(f"{folder}/"), change["action"]) for change in report["diverted"]}
