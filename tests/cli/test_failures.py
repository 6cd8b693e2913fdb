"""Failures as the real binary meets them. The classifier's own cases are in crates/core/tests."""

from pathlib import Path

import pytest
from cli.driver import best, by_cell, fake

ONE = ["grid", "--batch=8", "--workers=0", "--out=out"]
FULL = ["grid", "--batch=8..64", "--workers=0..3", "--out=out"]
SHM = "RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_0>"


@pytest.mark.parametrize(
    ("code", "status", "cause", "line"),
    [
        ("steps(count=3); die(CUDA_OOM)", "OOM", "gpu_oom", "CUDA out of memory"),
        ("raise MemoryError", "OOM", "host_oom", "MemoryError"),
        ("steps(loss=float('nan'))", "NAN_LOSS", "nan", "since step 1"),
        ("steps(count=3, loss=1); steps(loss='Infinity'); hang()", "NAN_LOSS", "nan", "since step 4"),
        (f"die({SHM!r})", "CRASH", "shm", "shared memory"),
        ("[os.dup(0) for _ in range(10**7)]", "CRASH", "open_files", "Too many open files"),
        ("die('RuntimeError: 32-bit indexing is needed')", "CRASH", "batch_too_large", "32-bit"),
        ("import no_such_module", "CRASH", "bad_config", "No module named 'no_such_module'"),
        ("pass", "CRASH", "bad_config", "no training step"),
        ("os.kill(os.getpid(), 9)", "CRASH", "killed", "SIGKILL"),
        ("sys.exit(137)", "CRASH", "killed", "137"),
        ("sys.exit(138)", "CRASH", "crash", "138"),
        ("os.kill(os.getpid(), 11)", "CRASH", "crash", "SIGSEGV"),
        ("{}['inference']", "CRASH", "crash", "KeyError: 'inference'"),
        ("open(sys.argv[2], 'w').write('{\"ips\": 1')", "CRASH", "crash", "not a JSON object"),
        (
            "record(status='NAN_LOSS', error='no /inference/a.py'); sys.exit(138)",
            "CRASH",
            "crash",
            "inference",
        ),
    ],
)
def test_a_failure_gets_its_cause_line_log_and_advice(here, code, status, cause, line):
    (cell,) = here.json(*ONE, *fake(code, output=True), code=1)["trials"]
    assert (cell["status"], cell["cause"], cell["ips"]) == (status, cause, None)
    assert line in cell["error"] and Path(cell["log"]).is_file()
    table = " ".join(here.run("report", "out", code=1).stdout.split())
    assert cell["advice"] in table and "log: out/trials/b8-w0-t1.log" in table


def test_a_timeout_tells_slow_from_hung(here):
    code = "steps(1e5, count=3, pace=0.05); steps(1e5, pace=0.05) if w else hang()"
    cells = by_cell(here.json(*ONE, "--workers=0,1", "--timeout=2s", *fake(code), code=1))
    assert [(cells[8, w]["status"], cells[8, w]["cause"]) for w in (0, 1)] == [
        ("TIMEOUT", "hang"),
        ("TIMEOUT", "too_slow"),
    ]


@pytest.mark.first
def test_with_no_timeout_a_hang_is_ended_and_a_long_compile_is_not(here):
    """All three wait for longer than a sleeper may, so they run side by side."""
    compiles = """
steps(count=3); end = time.time() + 70
while time.time() < end:
    burst = time.process_time() + 0.3
    while time.process_time() < burst: pass
    time.sleep(5)"""
    jobs = {
        "hang": "steps(count=3); hang()",
        "shm": f"steps(count=3); print({SHM!r}); hang()",
        None: compiles + "\nsteps()",
    }
    for parent in [here.start(*ONE, f"--out={cause}", *fake(code)) for cause, code in jobs.items()]:
        parent.wait(300)
    assert [here.trials(str(cause))[0]["cause"] for cause in jobs] == list(jobs)


def test_stall_timeout_sets_the_patience(here):
    assert here.json(*ONE, "--stall-timeout=0.5", *fake("hang()"), code=1)["trials"][0]["cause"] == "hang"


def test_a_mistake_stops_the_run_within_three_trials_and_mending_it_is_enough(here):
    command = [*FULL, *fake("open('data.txt'); steps()")]
    said = here.run(*command, code=1).stderr
    assert "every setting would fail alike: FileNotFoundError" in said and len(here.calls()) == 3
    (here.path / "data.txt").touch()
    assert [cell["status"] for cell in here.json(*command)["trials"]] == ["SUCCESS"] * 16


def test_a_mistake_is_the_same_with_and_without_pythons_guess_at_the_name(here):
    code = "die('AttributeError: no attribute sise' + ('' if w else '. Did you mean: size?'))"
    here.run(*FULL, *fake(code), code=1)
    assert len(here.calls()) == 3


def test_a_program_that_is_not_there_is_named(here):
    assert "could not start `pyhton`" in here.run(*FULL, "--", "pyhton", "train.py", code=1).stderr


@pytest.mark.parametrize(
    ("command", "hint"), [("train.py", "python train.py"), ("python train.py", "leave out the quotes")]
)
def test_a_command_that_is_no_program_gets_its_own_hint(here, command, hint):
    (here.path / "train.py").touch()
    assert hint in " ".join(here.run(*FULL, "--", command, code=1).stderr.split())


def test_a_timeout_before_any_step_names_both_causes(here):
    report = here.json(*ONE, "--timeout=4", *fake("while True: pass"), code=1)
    assert (
        "still starting" in report["trials"][0]["advice"]
        and "ORCHESTRATE_EVENTS" in report["trials"][0]["advice"]
    )


@pytest.mark.parametrize("failing", ["w == 0", "w > 0", "b > 8", "b < 64", "b == 16"])
def test_a_failure_that_only_some_cells_have_stops_nothing(here, failing):
    code = f"({failing}) and die('ValueError: persistent_workers option needs num_workers > 0'); steps()"
    cells = by_cell(here.json(*FULL, *fake(code)))
    assert len(cells) == 16
    assert all(
        (cell["cause"] == "bad_config") == eval(failing, {"b": b, "w": w}) for (b, w), cell in cells.items()
    )


def test_data_that_goes_away_in_the_night_costs_no_cell(here):
    (here.path / "data.txt").touch()
    code = "open('data.txt'); len(open('calls').readlines()) == 5 and os.remove('data.txt'); steps()"
    assert "FileNotFoundError" in here.run(*FULL, *fake(code), code=1).stderr.split("error: stopped")[1]
    (here.path / "data.txt").touch()
    assert [cell["status"] for cell in here.json("resume", "out")["trials"]] == ["SUCCESS"] * 16


def test_failed_cells_run_again_only_when_asked(here):
    command = [
        *ONE,
        "--batch=8..32",
        "--confirm=0",
        *fake("b == 16 and attempt == 1 and die(CUDA_OOM); steps(b)"),
    ]
    assert best(here.json(*command)) == best(here.json(*command)) == (8, 0)
    assert best(here.json("resume", "out", "--retry-failed")) == (32, 0)
    assert [trial["purpose"] for trial in here.trials()] == ["search", "search", "retry", "search"]


def test_a_trial_that_eats_host_memory_is_stopped(here):
    eater = "import time\nkept = [(b'1' * 20_000_000, time.sleep(0.02)) for _ in range(75)]; time.sleep(600)"
    code = f"subprocess.run([sys.executable, '-c', {eater!r}]) if b == 16 else steps()"
    cells = by_cell(here.json(*ONE, "--batch=8,16", "--max-ram=300M", *fake(code)))
    assert (cells[16, 0]["cause"], cells[8, 0]["cause"]) == ("host_oom", None)
    assert "--max-ram" in cells[16, 0]["error"] and not here.survivors()


def test_pages_that_forked_workers_share_count_once(here):
    code = "kept = b'1' * 200_000_000\nfor _ in range(4): os.fork() or time.sleep(600)\nsteps(100, pace=0.01)"
    assert 190 < here.json(*ONE, "--max-ram=400M", *fake(code))["best"]["peak_ram_mb"] < 400


def test_a_mapped_dataset_is_not_host_memory(here):
    (here.path / "data").write_bytes(b"1" * 200_000_000)
    mapped = "import mmap; file = open('data'); data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)"
    code = f"{mapped}; data.find(b'2'); steps(100, pace=0.01)"
    assert here.json(*ONE, "--max-ram=100M", *fake(code))["best"]["peak_ram_mb"] < 100


def test_a_flood_of_junk_harms_nothing_and_its_escape_codes_go_nowhere(here):
    code = """
for _ in range(300): sys.stdout.buffer.write(b'\\x1b[2J\\xff\\0' * 170_000)
append(os.environ['ORCHESTRATE_EVENTS'], '{"t": ' + '1' * 30_000_000 + '}\\n\\0junk')
peak = [line for line in open(f'/proc/{sys.argv[2]}/status') if 'VmHWM' in line]
append('peak', peak[0].split()[1])
steps() if w else die('\\nValueError: \\x1b[31mred\\x1b]0;title\\x07')"""
    tell_pid = ["sh", "-c", 'exec "$@" $$', "sh"]
    done = here.run(*ONE, "--workers=0,1", "--confirm=0", *fake(code), wrapper=tell_pid)
    assert "\x1b" not in done.stdout + done.stderr
    assert [trial["error"] for trial in here.trials()] == [None, "ValueError: red"]
    assert all(path.stat().st_size <= 16 << 20 for path in here.path.glob("out/trials/*"))
    assert max(map(int, here.lines("peak"))) < 100_000, "the 300 MB were not held in memory"
