"""What the worker tells its parent, and a user who runs it alone."""

import json
import time

import pytest


@pytest.mark.parametrize("workers", [0, 2])
def test_the_record_agrees_with_the_steps(worker, workers):
    run = worker(batch=8, workers=workers, warmup=3, steps=5)
    assert (run.code, run.stderr, len(run.steps)) == (0, "", 8)
    seconds = run.steps[-1]["t"] - run.steps[2]["t"]
    wait = sum(step["wait"] for step in run.steps[3:])
    assert run.record.pop("avg_cpu_pct") > 0
    assert run.record == {
        "batch_size": 8,
        "num_workers": workers,
        "warmup_steps": 3,
        "measure_steps": 5,
        "status": "SUCCESS",
        "cause": None,
        "error": None,
        "ips": pytest.approx(40 / seconds),
        "avg_reader_cost": pytest.approx(wait / 5),
        "avg_batch_cost": pytest.approx(seconds / 5),
        "reader_ratio": pytest.approx(wait / seconds),
        "peak_vram_mb": None,
        "total_vram_mb": None,
        "vram_pct": None,
        "avg_gpu_util": None,
    }
    for before, step in zip(run.steps, run.steps[1:]):
        assert set(step) == {"t", "samples", "wait", "loss", "batches", "ready"}
        assert 0 < step["wait"] < step["t"] - before["t"]


def test_facts_come_before_the_steps(worker, colours):
    run = worker(batch=2, workers=1, data=colours[0], model="resnet18", image_size=32, prefetch=3, steps=1)
    assert run.events[0]["event"] == "facts"
    facts = run.facts
    assert facts.pop("versions")["torch"].startswith("2.11.")
    assert facts == {
        "event": "facts",
        "batch_size": 2,
        "num_workers": 1,
        "prefetch": 3,
        "device": "cpu",
        "precision": "fp32",
        "dataset_size": 4,
        "epoch_batches": 2,
        "parameters": 11_176_512 + 513 * 4,
    }


def test_an_endless_trial_reports_as_it_goes_and_leaves_nothing_when_killed(worker):
    with worker.start(workers=1, steps=1_000_000_000) as process:
        try:
            deadline = time.monotonic() + 60
            while len(worker.read_events()) < 10:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            with open(f"/proc/{process.pid}/maps") as maps:
                assert "libtorch_cuda" not in maps.read()
        finally:
            process.kill()
    assert list(worker.folder.iterdir()) == [worker.events]


def test_alone_it_prints_progress_every_50_steps(worker):
    run = worker(warmup=20, steps=100, image_size=32, env={"ORCHESTRATE_EVENTS": ""})
    first, second, summary = run.stderr.splitlines()
    assert first.startswith("step 50: ") and second.startswith("step 100: ")
    assert summary.startswith(f"{run.record['ips']:.1f} samples/s on the CPU")


def test_long_flags_work_and_the_record_s_folder_is_made(worker):
    run = worker("--batch_size", 3, "--num_workers", 1, "--output_json", "new/folder/out.json")
    record = json.loads((worker.folder / "new/folder/out.json").read_text())
    assert (run.code, record["batch_size"], record["num_workers"]) == (0, 3, 1)


def test_a_record_goes_through_a_link_and_leaves_it_a_link(worker):
    (worker.folder / "link.json").symlink_to(worker.record)
    assert worker("-o", "link.json").record["status"] == "SUCCESS"
    assert (worker.folder / "link.json").is_symlink()
