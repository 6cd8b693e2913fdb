"""A trial that does what its one argument says: a snippet of Python with the helpers below in scope.

It reports by ORCHESTRATE_EVENTS, on a clock of its own, so a minute of steps takes no time at all.
"""

import json
import os
import signal
import subprocess
import sys
import time

b, w = int(os.environ["ORCHESTRATE_BATCH"]), int(os.environ["ORCHESTRATE_WORKERS"])
CUDA_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
clock = 0.0


def append(path, line):
    with open(path, "a") as file:
        file.write(line + "\n")


def emit(**keys):
    append(os.environ["ORCHESTRATE_EVENTS"], json.dumps(keys))


def steps(rate=None, count=None, pace=0.0, **keys):
    """Steps at `rate` samples a second, each taking `pace` real seconds. By default, for 40 s."""
    global clock
    rate = rate or min(40.0 * b, 200.0 * max(w, 0.5))
    lines = []
    for _ in range(count or max(400, int(40 * rate / b))):
        clock += b / rate
        lines.append(json.dumps({"t": clock, "samples": b, **keys}))
        if pace:
            append(os.environ["ORCHESTRATE_EVENTS"], lines.pop())
            time.sleep(pace)
    append(os.environ["ORCHESTRATE_EVENTS"], "\n".join(lines))


def record(**keys):
    with open(sys.argv[2], "w") as file:
        json.dump(keys, file)


def die(message, code=1):
    print(message, file=sys.stderr)
    sys.exit(code)


def hang():
    append("hanging", str(os.getpid()))
    time.sleep(600)


def until(fact):
    while not fact():
        time.sleep(0.02)


def stubborn_family():
    """Leaves an orphan in a session of its own that ignores SIGTERM, and a child that ignores it too."""
    code = "trap '' TERM INT HUP; echo $$ >>pids; while :; do sleep 0.2; done"
    known = os.path.getsize("pids")
    subprocess.run(["setsid", "--fork", "sh", "-c", code], check=True)
    subprocess.Popen(["sh", "-c", code])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while len(open("pids").read()[known:].split()) < 2:  # noqa: SIM115
        time.sleep(0.005)


def take_gpu(mb, gpu=0, shown_as=None):
    """Makes the stand-in NVML list this process."""
    append(os.environ["FAKE_NVML"], f"process {gpu} {os.getpid()} {shown_as or os.getpid()} {mb}")


append("pids", str(os.getpid()))
append("calls", f"{b} {w}")
with open("calls") as calls:
    attempt = calls.read().splitlines().count(f"{b} {w}")
exec(sys.argv[1])
