"""Runs scripts under the probe as the parent does, plainly or through a fork server, and reads the events."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROBE = ROOT / "python/probe"
SCRIPTS = Path(__file__).parent / "scripts"
PATIENCE = 300

# Waits for the trial and prints how it ended. Ends its group if the test closes the pipe first.
GUARDIAN = """
import contextlib, os, sys, threading
trial = int(sys.argv[1])
def end_when_asked():
    os.read(0, 1)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(trial, 9)
threading.Thread(target=end_when_asked, daemon=True).start()
print(os.waitstatus_to_exitcode(os.waitpid(trial, 0)[1]), flush=True)
"""


def environment(**more):
    base = {name: value for name, value in os.environ.items() if not name.startswith("ORCHESTRATE_")}
    base.pop("PYTHONDONTWRITEBYTECODE", None)
    return {
        **base,
        "PYTHONPATH": f"{PROBE}:{SCRIPTS}",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        **more,
    }


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def whole_lines(path):
    """A running script may be half-way through its last line, and a kill can cut one short."""
    return [line.decode() for line in path.read_bytes().split(b"\n")[:-1]]


class Trial:
    """The files of one trial, and what they hold."""

    def __init__(self, folder, batch=8, workers=0, force=None, seed=None, scout=None, **orders):
        self.folder = folder
        (folder / "scratch").mkdir(parents=True)
        (folder / "events").touch()
        self.code = None
        force = {"batch_size": batch, "num_workers": workers} if force is None else force
        orders = {"set": force, "protect": True, "self_reporting": False, "run_dir": str(folder), **orders}
        self.orders = 0
        if scout is not None:
            orders["scout"] = {"orders": str(folder / "orders"), "workers": scout}
        if orders.get("tryout"):
            orders["tryout"] = {"orders": str(folder / "orders"), "waits_for_data": True, "epoch_seconds": 1}
        self.variables = {
            "ORCHESTRATE_PROBE": json.dumps(orders),
            "ORCHESTRATE_BATCH": str(batch),
            "ORCHESTRATE_WORKERS": str(workers),
            "ORCHESTRATE_EVENTS": str(folder / "events"),
            "ORCHESTRATE_SCRATCH": str(folder / "scratch"),
            **({} if seed is None else {"ORCHESTRATE_SEED": str(seed)}),
        }

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def lines(self):
        return [json.loads(line) for line in whole_lines(self.folder / "events")]

    @property
    def steps(self):
        return [line for line in self.lines if "event" not in line]

    @property
    def facts(self):
        return {key: value for line in self.events("facts") for key, value in line.items()}

    @property
    def warnings(self):
        return [line["message"] for line in self.events("warning")]

    @property
    def told(self):
        """What the script passed to `toy.tell`, by name."""
        lines = [line[5:] for line in whole_lines(self.folder / "log") if line.startswith("TELL ")]
        return {key: value for line in lines for key, value in json.loads(line).items()}

    def events(self, name):
        return [line for line in self.lines if line.get("event") == name]

    def each(self, key):
        return [step.get(key) for step in self.steps]

    def order(self, batch, workers=None, steps=4, **more):
        """Gives a scout an order, to replay if it has no `workers`. Returns its first so many steps."""
        return self._obeyed(steps, batch=batch, workers=workers or 0, replay=workers is None, **more)

    def turn(self, on, task="replay", steps=4):
        """Has a tryout train with these speed-ups."""
        return self._obeyed(steps, on=on, task=task)

    def compare(self, on):
        done = len(self.events("compared"))
        self._obeyed(0, on=on, task="compare")
        wait_for(lambda: len(self.events("compared")) > done or "Traceback" in self.log)
        assert "Traceback" not in self.log, self.log
        return self.events("compared")[-1]

    def _obeyed(self, steps, **order):
        self.orders += 1
        with open(self.folder / "orders", "a") as file:
            file.write(json.dumps({"order": self.orders, **order}) + "\n")

        def obeyed():
            assert not steps or "Traceback" not in self.log, self.log
            return [step for step in self.steps if step.get("order") == self.orders]

        wait_for(lambda: len(obeyed()) >= steps)
        return obeyed()[:steps]

    def ended(self, code, expected):
        self.code = code
        assert expected in (code, None), self.log
        assert not [message for message in self.warnings if "the probe failed" in message], self.warnings
        return self


@contextlib.contextmanager
def started_plainly(folder, command, *, env=None, **settings):
    """Starts a trial, and ends it on leaving."""
    trial = Trial(folder / f"trial-{len(list(folder.glob('trial-*')))}", **settings)
    with open(trial.folder / "log", "w") as log:
        trial.process = subprocess.Popen(
            [str(part) for part in command],
            cwd=folder,
            env=environment(**{**trial.variables, **(env or {})}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield trial
    finally:
        if trial.process.poll() is None:
            # A launcher's ranks have sessions of their own, and only it knows them.
            trial.process.terminate()
            trial.process.wait(PATIENCE)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(trial.process.pid, signal.SIGKILL)


def run_plainly(folder, command, *, expect=0, **settings):
    with started_plainly(folder, command, **settings) as trial:
        return trial.ended(trial.process.wait(PATIENCE), expect)


class Server:
    """A fork server, and the parent's end of its socket."""

    def __init__(self, folder, argv, python=sys.executable, **variables):
        self.folder = folder
        self._numbers = itertools.count()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE)
        command = [python, "-m", "orchestrate_probe.forkserver", *map(str, argv)]
        self.process = subprocess.Popen(command, cwd=folder, env=environment(**variables), stdin=theirs)
        theirs.close()
        self._answers = self._socket.makefile()
        self.greeting = json.loads(self._answers.readline())

    def close(self):
        self._answers.close()
        self._socket.close()
        return self.process.wait(PATIENCE)

    @contextlib.contextmanager
    def started(self, argv, **settings):
        """Starts a trial, and ends it on leaving. `trial.report` gives its exit code."""
        assert self.greeting == {"ready": True}
        trial = Trial(self.folder / f"trial-{next(self._numbers)}", **settings)
        request = {
            "argv": [str(part) for part in argv],
            "env": trial.variables,
            "guardian": [sys.executable, "-I", "-c", GUARDIAN],
        }
        (leash_end, leash), (report, report_end) = os.pipe(), os.pipe()
        with open(trial.folder / "log", "w") as log:
            line = json.dumps(request).encode() + b"\n"
            socket.send_fds(self._socket, [line], [leash_end, report_end, log.fileno()])
        os.close(leash_end)
        os.close(report_end)
        trial.guardian = json.loads(self._answers.readline())["pid"]
        with open(leash, "w"), open(report) as trial.report:
            yield trial

    def run(self, argv, expect=0, **settings):
        with self.started(argv, **settings) as trial:
            return trial.ended(int(trial.report.readline()), expect)

    def write(self, source):
        """Saves a script that starts with everything in `toy`."""
        script = self.folder / f"script_{next(self._numbers)}.py"
        script.write_text("from toy import *\n" + textwrap.dedent(source))
        return script

    def script(self, source, **settings):
        return self.run([self.write(source)], **settings)
