"""Launchers and wrappers between `orchestrate` and the script, and the terminal that the script sees."""

import fcntl
import os
import struct
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager, suppress

import pytest
from cli.driver import OLDEST_PYTHON, fake
from guard.harness import snapshot
from protection.machines import LANDLOCK

SCRIPT = """
import os, sys, time
{before}
import torch
{after}
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(torch.rand(100_000, 4), batch_size=8):
    time.sleep(0.01)
    model(batch).square().mean().backward()
    optimizer.step()
"""
GRID = ["grid", "--workers=0", "--warmup-steps=1", "--measure-steps=5", "--confirm=0", "--out=out"]
ONE = [*GRID, "--batch=8"]


def write_script(here, before="", after=""):
    (here.path / "train.py").write_text(SCRIPT.format(before=before, after=after))


def logs(here):
    return [(here.path / "out" / trial["log"]).read_text() for trial in here.trials()]


@contextmanager
def terminal(rows, columns):
    ours, theirs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def drain():
        with suppress(OSError), open(ours, "rb") as screen:
            screen.read()

    threading.Thread(target=drain, daemon=True).start()
    yield theirs
    os.close(theirs)


@pytest.mark.parametrize("line", ["export PYTHONPATH=$(pwd)/src", "unset PYTHONPATH; cp src/mine.py ."])
def test_a_wrapper_may_replace_the_search_path(here, line):
    (here.path / "src").mkdir()
    (here.path / "src/mine.py").touch()
    write_script(here, before="import mine")
    (here.path / "run.sh").write_text(f"{line}\n{OLDEST_PYTHON} train.py")
    assert here.json(*ONE, "--", "sh", "run.sh")["facts"]["own_batch_size"] == 8


@pytest.mark.parametrize("machine", [[], LANDLOCK], ids=["overlay", "landlock"])
def test_uv_run_with_a_cold_cache_leaves_its_project_as_it_was(here, machine):
    write_script(here)
    (here.path / "pyproject.toml").write_text('[project]\nname = "job"\nversion = "1"\n')
    subprocess.run([OLDEST_PYTHON, "-m", "venv", "--without-pip", here.path / ".venv"], check=True)
    (packages,) = OLDEST_PYTHON.parents[1].glob("lib/*/site-packages")
    (next(here.path.glob(".venv/lib/*/site-packages")) / "torch.pth").write_text(str(packages))
    here.env["UV_CACHE_DIR"] = str(here.path / "cold")
    before = snapshot(here.path / ".venv")
    report = here.json(*ONE, "--", "uv", "run", "--offline", "train.py", wrapper=machine)
    assert report["facts"]["own_batch_size"] == 8
    assert snapshot(here.path / ".venv") == before and not (here.path / "uv.lock").exists()


def test_a_launchers_own_isolated_interpreter_is_let_be(here):
    write_script(here)
    (here.path / "run.sh").write_text(f"python -I -c 'import time; time.sleep(1)'\n{OLDEST_PYTHON} train.py")
    assert here.json(*ONE, "--", "sh", "run.sh")["best"]


@pytest.mark.parametrize(("start", "said"), [("{} -I", "-I skips it"), ("env -i {}", "replaces PYTHONPATH")])
def test_torch_without_the_probe_is_refused(here, start, said):
    write_script(here, after="time.sleep(600)")
    (here.path / "run.sh").write_text(f"{start.format(OLDEST_PYTHON)} train.py")
    assert said in here.run(*ONE, "--", "sh", "run.sh", code=2).stderr
    assert not here.trials()


@pytest.mark.parametrize("flag", ["-I", "-E", "-uS"])
def test_a_python_that_skips_the_probe_must_report_for_itself(here, flag):
    write_script(here)
    assert "--no-protect" in here.run(*ONE, "--", sys.executable, flag, "train.py", code=2).stderr
    done = here.run(*ONE, "--", sys.executable, flag, *fake()[2:])
    assert "not protected" in done.stderr and here.calls() == [(8, 0)]


def test_fresh_and_forked_trials_see_our_terminals_size_and_no_input(here):
    asks = """
sizes = [os.popen(line).read().split() for line in ("stty size", "stty size </dev/tty")]
print("SEEN", sizes, tuple(os.get_terminal_size()), repr(sys.stdin.read()))
import getpass, readline
for ask in (input, getpass.getpass):
    try:
        ask()
    except EOFError:
        print("no input")"""
    write_script(here, after=asks)
    with terminal(33, 111) as ours:
        here.run(*GRID, "--batch=8..32", "--", OLDEST_PYTHON, "train.py", stdin=ours, stderr=ours)
    assert {trial["forked"] for trial in here.trials()} == {False, True}
    for log in logs(here):
        assert "SEEN [['33', '111'], ['33', '111']] (111, 33) ''\n" in log and log.count("no input") == 2


def test_a_coloured_error_that_ends_a_flood_on_the_terminal_is_read(here):
    code = r"print('x' * 300_000); die('\x1b[1;35m' + CUDA_OOM + '\x1b[0m')"
    with terminal(24, 80) as ours:
        here.run(*ONE, *fake(code), stdin=ours, code=1)
    assert here.trials()[0]["cause"] == "gpu_oom" and logs(here)[0].count("x") == 300_000


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("_, width = os.popen('stty size').read().split()", "asks for a terminal"),
        ("input()", "asks for input"),
    ],
)
def test_with_no_terminal_the_hint_names_what_the_script_asked_for(here, code, hint):
    with open(os.devnull) as nothing:
        said = here.run(*GRID, "--batch=8..64", *fake(code), stdin=nothing, code=1).stderr
    assert hint in said and "mend the fault" not in said


@pytest.mark.parametrize("launcher", [["-m", "torch.distributed.run"], []], ids=["torchrun", "plain"])
def test_slots_keep_their_own_gpu_and_port_whatever_the_job_names(here, nvml, launcher):
    before = """
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
for name, value in dict(MASTER_ADDR="127.0.0.1", MASTER_PORT="54321", RANK="0", WORLD_SIZE="1").items():
    os.environ.setdefault(name, value)"""
    after = """
torch.distributed.init_process_group("gloo")
print("GPU", os.popen("echo $CUDA_VISIBLE_DEVICES").read())
open(f"met-{os.getpid()}", "w")
while sum(name.startswith("met-") for name in os.listdir()) < 2:
    time.sleep(0.05)"""
    write_script(here, before, after)
    here.env["GLOO_SOCKET_IFNAME"] = "lo"
    python = sys.executable if launcher else OLDEST_PYTHON
    options = ["--gpus=all", "--batch=8,16", "--no-protect", "--timeout=240"]
    here.run(*GRID, *options, "--", python, *launcher, "train.py")
    assert [(trial["status"], trial["side_by_side"]) for trial in here.trials()[:2]] == [
        ("SUCCESS", True)
    ] * 2
    assert {log.partition("GPU ")[2][0] for log in logs(here)[:2]} == {"0", "1"}
