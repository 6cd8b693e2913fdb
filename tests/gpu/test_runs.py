"""What tests/cli can show only with a stand-in: a real OOM, a real neighbour, and memory that comes back."""

import signal
import time

from cli.driver import by_cell, wait_for
from gpu.smi import used_mb

RESNET = ["--model=resnet50", "--set=device=cuda"]
BRIEF = ["--warmup-steps=5", "--measure-steps=20", "--confirm=0", "--out=out"]


def start_training(here):
    endless = ["--batch=64", "--workers=2", "--warmup-steps=5", "--measure-steps=100000000", "--out=endless"]
    parent = here.start("grid", *RESNET, *endless)
    wait_for(lambda: any(path.stat().st_size > 4000 for path in here.path.glob("endless/trials/*.jsonl")))
    return parent


def test_an_interrupted_grid_resumes_and_goes_on_past_a_cuda_oom(here):
    grid = ["grid", "--batch=64..512", "--workers=8", "--confirm=0", "--out=out", "--set=vram_limit_mb=8000"]
    first = here.start(*grid, *RESNET)
    wait_for(here.trial_files, 120)
    time.sleep(1)
    first.send_signal(signal.SIGINT)
    assert first.wait(30) == 130
    kept = here.trials()

    cells = by_cell(here.json("resume", "out"))
    assert [cells[batch, 8]["cause"] for batch in (64, 128, 256, 512)] == [None, None, "gpu_oom", "pruned"]
    assert here.trials()[: len(kept)] == kept
    searched = [(t["batch_size"], t["exit_code"]) for t in here.trials() if t["purpose"] == "search"]
    assert sorted(searched) == [(64, None), (128, None), (256, 137)]


def test_kill_9_frees_the_gpu(here):
    idle = used_mb()
    parent = start_training(here)
    held, began = used_mb() - idle, time.monotonic()
    parent.kill()
    wait_for(lambda: used_mb() <= idle + 16, 10)
    took = time.monotonic() - began
    print(f"{held:.0f} MiB held, and all of it free {took:.2f} s after kill -9")
    assert held > 1000 and took < 2


def test_a_neighbour_is_named_and_the_trial_that_it_disturbs_runs_again(here):
    start_training(here)
    said = here.run("grid", "--batch=32", "--workers=2", *BRIEF, *RESNET).stderr
    assert "another process is on the GPU" in said.split("[1/")[0]
    assert [trial["purpose"] for trial in here.trials() if trial["disturbed"]] == ["search", "retry"]
