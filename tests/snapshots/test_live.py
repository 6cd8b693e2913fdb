"""What a run of fake trials prints, and what it stores."""

import os
import shlex

import pytest
from release.stored import edit
from snapshots.jobs import FAILURES, GRID, INTERRUPTIBLE, JOBS, SCRIPT, TRAIN, Job

ONE_CELL = "grid --batch 8 --workers 0"
# Read from the machine while the trial runs.
SAMPLED = ["peak_ram_mb", "avg_cpu_pct", "avg_gpu_util", "samples_per_joule", "footprint"]
SAMPLED += ["read_bytes_per_sample", "storage_bytes_per_sample", "startup_seconds"]
VARYING = [*SAMPLED, "started_at", "wall_seconds"]
MACHINE = ["os", "cpu", "physical_cores", "logical_cores", "usable_cores", "ram_mb", "shm_mb", "open_files"]


@pytest.fixture(autouse=True)
def on_a_stand_in_gpu(screen, nvml):
    screen.mask(r"took \d+ MiB", "took # MiB")
    screen.mask(r"(came for|job after) [\d.]+ s", r"\1 # s")
    screen.mask(r"# s and [1-9]\d* steps", "# s and # steps")


def run(screen, line, **options):
    """A run prints its report. That is shown without the figures that were read from the machine."""
    here = screen.here
    done = here.run(*shlex.split(line), code=None, **options)
    if done.stdout:
        assert done.stdout == here.run("report", "out", code=None).stdout
        for path in here.trial_files():
            edit(path, **dict.fromkeys(SAMPLED), wall_seconds=1.0)
        done.stdout = here.run("report", "out", code=None).stdout
    screen.show(line, done)


def start(screen, job):
    job.prepare(screen.here)
    run(screen, job.line, wrapper=INTERRUPTIBLE)


@pytest.mark.parametrize("name", JOBS)
def test_run(screen, name):
    start(screen, JOBS[name])
    if name.endswith("unfinished"):
        run(screen, "resume out")
    screen.matches()


@pytest.mark.parametrize("name", FAILURES)
def test_failure(screen, name):
    options, code = FAILURES[name]
    start(screen, Job(f"{ONE_CELL} {options} {SCRIPT}".replace("  ", " "), TRAIN + code))
    screen.file("out/trials/b8-w0-t1.json", only=["status", "cause", "error", "exit_code", "signal"])
    screen.matches()


def test_stored_files(screen, here):
    here.run(*Job(f"grid --batch 64..256 --workers 2 --confirm 0 {SCRIPT}", GRID).prepare(here))
    screen.file("out/run.json", hide=[*MACHINE, "the CPU", "train.py"])
    screen.file("out/trials/b64-w2-t1.json", hide=VARYING)
    screen.file("out/trials/b128-w2-t1.json", hide=VARYING)
    screen.run("report out --format json", only=["trials"], hide=VARYING)
    screen.matches()


def test_stored_files_of_validate(screen, here):
    here.run(*JOBS["validate"].prepare(here))
    for attempt in (1, 2, 3):
        screen.file(f"out/trials/b64-w0-t{attempt}.json", hide=VARYING)
    screen.matches()


def test_budget(screen):
    start(screen, Job(f"grid --batch 8,16 --workers 0 --budget 0.3 {SCRIPT}", "hang()"))
    screen.matches()


def test_mistakes(screen, here):
    grid = "grid --batch 8..32 --workers 0,1 --fresh"
    ignores_both = TRAIN + "emit(event='facts', batch_size=5, num_workers=1); b, w = 5, 1; train(100); hang()"
    for code in ("import no_such_module", "{}['label']", ignores_both):
        start(screen, Job(f"{grid} {SCRIPT}", code))
    for command in ("pyhton train.py", "train.py", "'python train.py'", "python3 -I plain.py"):
        screen.run(f"{grid} --out out -- {command}")
    screen.matches()


def test_changed_job(screen, here, nvml):
    job = Job(f"{ONE_CELL} {SCRIPT}", TRAIN + "train(100); hang()")
    here.run(*job.prepare(here))
    Job(job.line, job.code + " # edited").prepare(here)
    nvml("gpu 0 GPU-aaaa Newer 20000 0 0 0")
    screen.run(f"{ONE_CELL} --measure-steps 9 --warmup-steps 1 --effective-batch 8 {SCRIPT} --fast")
    screen.run(f"vram {SCRIPT}")
    run(screen, "resume out --accept-changes")
    run(screen, "resume out --fresh")
    screen.matches()


def test_neighbour(screen, nvml):
    nvml(f"process 0 {os.getpid()} 99999999 6000")
    start(screen, Job(f"{ONE_CELL} {SCRIPT}", TRAIN + "run_out()"))
    screen.matches()


def test_no_gpu(screen, here):
    here.env["CUDA_VISIBLE_DEVICES"] = ""
    start(screen, Job(f"{ONE_CELL} {SCRIPT}", "raise MemoryError"))
    screen.matches()
