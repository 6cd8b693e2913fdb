"""Whatever stops a run, finished work stays and no process does."""

import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from cli.driver import BINARY, best, by_cell, fake, is_alive, wait_for

GRID = ["grid", "--batch=8..32", "--workers=0", "--confirm=0", "--out=out"]
# The second trial to run hangs the first time, among processes that are hard to end.
STUCK = fake("b == 32 and attempt == 1 and (stubborn_family(), hang()); steps()")


def start_stuck(here, **options):
    parent = here.start(*GRID, *STUCK, **options)
    wait_for(lambda: here.lines("hanging"))
    assert len(here.survivors()) == 3
    return parent


def assert_resumes(here):
    assert [trial["status"] for trial in here.trials()] == ["SUCCESS"]
    assert [cell["status"] for cell in here.json("resume", "out")["trials"]] == ["SUCCESS"] * 3
    assert here.calls() == [(16, 0), (32, 0), (32, 0), (8, 0)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_prints_the_ranking_so_far_and_how_to_resume(here, number):
    parent = start_stuck(here, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    parent.send_signal(number)
    stdout, stderr = parent.communicate(timeout=30)
    assert parent.returncode == 128 + number and not here.survivors()
    assert stdout.startswith("Best: batch 16") and "orchestrate resume out" in stderr
    assert_resumes(here)


def test_a_signal_to_every_process_as_from_a_scheduler_fails_no_cell(here):
    parent = here.start(*GRID, *fake("b == 32 and attempt == 1 and hang(); steps()"))
    os.kill(int(wait_for(lambda: here.lines("hanging"))[0]), signal.SIGTERM)
    parent.terminate()
    assert parent.wait(30) == 143
    assert_resumes(here)


def test_under_nohup_a_hangup_is_ignored(here):
    parent = start_stuck(here, wrapper=["nohup"], stdin=subprocess.DEVNULL)
    parent.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        parent.wait(0.5)
    assert len(here.survivors()) == 3


def guardian_of(here):
    return int(Path(f"/proc/{here.lines('hanging')[0]}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_second_ctrl_c_does_not_wait_for_the_trial_to_end(here):
    parent = start_stuck(here)
    guardian = guardian_of(here)
    os.kill(guardian, signal.SIGSTOP)
    try:
        parent.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            parent.wait(0.3)
        parent.send_signal(signal.SIGINT)
        assert parent.wait(10) == 130
    finally:
        os.kill(guardian, signal.SIGCONT)
    wait_for(lambda: not here.survivors(), 10)


@pytest.mark.parametrize("whole_group", [False, True])
def test_after_kill_9_no_descendant_is_left(here, whole_group):
    parent = start_stuck(here, start_new_session=True)
    (os.killpg if whole_group else os.kill)(parent.pid, signal.SIGKILL)
    wait_for(lambda: not here.survivors(), 2)
    assert_resumes(here)
    assert not (here.path / "out/scratch").exists()


def test_if_the_guardian_is_killed_the_parent_cleans_up(here):
    parent = start_stuck(here)
    time.sleep(1)  # The parent must have seen the family once.
    os.kill(guardian_of(here), signal.SIGKILL)
    assert parent.wait(30) == 0
    wait_for(lambda: not here.survivors(), 2)


def test_each_trial_starts_with_nothing_left_of_the_last(here):
    code = """
assert not [pid for pid in open('pids').read().split()[:-1] if os.path.exists(f'/proc/{pid}')]
stubborn_family(); steps(); b == 16 and hang()"""
    assert [cell["status"] for cell in here.json(*GRID, *fake(code))["trials"]] == ["SUCCESS"] * 3
    assert not here.survivors()


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGSTOP])
def test_a_paused_trial_is_run_again_and_is_no_timeout(here, number):
    parent = here.start(*GRID, "--timeout=3", "--format=json", *STUCK)
    wait_for(lambda: here.lines("hanging"))
    parent.send_signal(number)
    wait_for(lambda: Path(f"/proc/{parent.pid}/stat").read_text().split()[2] == "T")
    assert bool(here.survivors()) == (number == signal.SIGSTOP), "Ctrl-Z frees the GPU"
    time.sleep(3.2)
    parent.send_signal(signal.SIGCONT)
    report = json.loads(parent.communicate(timeout=60)[0])
    assert [cell["status"] for cell in report["trials"]] == ["SUCCESS"] * 3


def test_a_report_that_is_cut_short_by_a_limit_is_an_error(here):
    with (here.path / "report.json").open("w") as report:
        report.seek(10_000_000)
        limited = dict(wrapper=["prlimit", "--fsize=10000100"], stdout=report)
        done = here.run(*GRID, "--format=json", *fake(), code=1, **limited)
    assert "could not write the report" in done.stderr and best(here.json("report", "out"))


def test_closed_output_spoils_nothing(here):
    parent = here.start(*GRID, *fake())
    parent.stdout.close()
    parent.stderr.close()
    assert parent.wait(60) == 0 and len(here.trials()) == 3


def test_a_second_process_is_told_who_holds_the_folder_and_report_still_works(here):
    parent = start_stuck(here)
    assert f"pid {parent.pid} on " in here.run("resume", "out", code=2).stderr
    report = here.json("report", "out")
    assert (best(report), report["cells_missing"]) == ((16, 0), 2) and is_alive(parent.pid)


def test_the_budget_ends_a_run_with_the_promising_cells_done(here):
    options = ["--batch=8..32", "--workers=0..3", "--out=out"]
    code = "len(open('calls').readlines()) == 4 and hang(); steps()"
    cells = by_cell(report := here.json("grid", *options, "--budget=3s", *fake(code)))
    assert best(report) == (16, 3) and not here.survivors()
    assert [cell["cause"] for cell in cells.values()] == [None] * 3 + ["budget"] * 9
    assert all(cell["ips"] for cell in here.json("resume", "out")["trials"])


def test_a_write_that_fails_stops_the_run_clearly(here):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    code = "b == 32 and attempt == 1 and (print('x' * 400_000), hang()); steps()"
    assert "the disk is full" in here.run(*GRID, *fake(code), preexec_fn=limit, code=1).stderr
    assert not here.survivors()
    assert_resumes(here)


def test_a_full_disk_fails_no_cell_and_the_run_resumes(here):
    """On a small file system of the test's own, in a mount namespace."""
    code = "b == 32 and attempt == 1 and os.system('cat /dev/zero >out/filler'); steps()"
    script = """
        mkdir out && mount -t tmpfs -o size=2m tmpfs out || exit 99
        "$@" 2>first.txt; echo $? >>first.txt
        rm out/filler && "$1" resume out --format json"""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", BINARY, *GRID, *fake(code)]
    done = subprocess.run(command, cwd=here.path, env=here.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"this test needs user namespaces\n{done.stderr}"
    assert "the disk is full" in here.lines("first.txt")[-3] and here.lines("first.txt")[-1] == "1"
    assert [cell["status"] for cell in json.loads(done.stdout)["trials"]] == ["SUCCESS"] * 3
