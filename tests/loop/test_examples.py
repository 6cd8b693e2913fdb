"""The Rust and Python benchmarks as real programs: alone, and under `orchestrate`."""

import json
import re
import subprocess
import sys

import pytest
from cli.driver import BINARY, ROOT, by_cell

RUST = BINARY.parent / "examples/own_loop"
STEPS = ["--warmup-steps", "5", "--measure-steps", "40", "--confirm", "0", "--out", "out"]
# It counts tokens where the probe would count rows, so a step shows who reported it.
SCRIPT = """
import torch
from orchestrate import Benchmark
loader = torch.utils.data.DataLoader(torch.randn(320, 4), batch_size=5)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
benchmark = Benchmark()
for _ in range(3):
    benchmark.start_epoch()
    for x in loader:
        model(x).square().mean().backward()
        optimizer.step()
        benchmark.record_batch(100 * len(x))
    benchmark.end_epoch()
"""


@pytest.fixture(autouse=True)
def installed(here):
    assert RUST.is_file(), "run `cargo build --release -p orchestrate-loop --examples` first"
    here.env["PYTHONPATH"] = str(ROOT / "python")


def alone(here, *command):
    done = subprocess.run([*command, "s.json"], cwd=here.path, env=here.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads((here.path / "s.json").read_text())


def test_the_twins_give_the_same_keys_lines_and_hardware(here):
    rust_lines, rust = alone(here, RUST, "32", "2")
    python_lines, python = alone(here, sys.executable, ROOT / "examples/own_loop.py", "2")
    assert list(rust) == list(python) and list(rust["epochs"][0]) == list(python["epochs"][0])
    assert rust["hardware"] == python["hardware"]
    assert re.sub(r"\d+", "0", rust_lines) == re.sub(r"\d+", "0", python_lines)
    assert (rust["batches"], rust["samples"], rust["peak_vram_mb"]) == (128, 4096, None)
    assert (python["batches"], python["samples"], python["peak_vram_mb"]) == (256, 8192, None)


@pytest.mark.parametrize("memory", ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"])
def test_the_twins_both_keep_to_a_slurm_allocation(here, memory):
    here.env.update({"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "1", memory: "300"})
    save = "import orchestrate, sys; orchestrate.Benchmark().save_json(sys.argv[1])"
    for _, summary in (alone(here, RUST, "32", "0"), alone(here, sys.executable, "-c", save)):
        assert (summary["hardware"]["usable_cores"], summary["hardware"]["ram_mb"]) == (1, 300)


def test_rust_reads_its_own_memory_and_not_a_neighbours(here, nvml):
    nvml("gpu 0 GPU-aaaa Stand-in 10000 4000 0 0")
    listed = 'echo "process 1 $$ $$ 700" >>"$FAKE_NVML"; exec "$@"'
    _, summary = alone(here, "sh", "-c", listed, "sh", RUST, "32", "1")
    assert (summary["vram_mb"], summary["peak_vram_mb"]) == (700, 700)
    assert summary["hardware"]["gpus"][0]["name"] == "Stand-in"


def test_a_rust_loop_is_a_trial(here):
    report = here.json("grid", "--batch", "32,64", "--workers", "0", *STEPS, "--", RUST, "{batch}", "1000")
    assert len(report["trials"]) == 2
    for cell in report["trials"]:
        assert cell["ips"] * cell["avg_batch_cost"] == pytest.approx(cell["batch_size"])
        assert cell["final_loss"] is not None


def test_the_probe_sets_the_loader_and_each_step_is_reported_once(here):
    (here.path / "train.py").write_text(SCRIPT)
    report = here.json("grid", "--batch", "8", "--workers", "1", *STEPS, "--", sys.executable, "train.py")
    assert set(by_cell(report)) == {(8, 1)}
    for trial in here.trials():
        lines = map(json.loads, here.lines(f"out/trials/{trial['id']}.events.jsonl"))
        steps, batch = [line for line in lines if "event" not in line], trial["batch_size"]
        assert {step["samples"] for step in steps} == {100 * batch}
        assert sum(step["epoch"] == 0 for step in steps) == 320 // batch
        assert (trial["facts"]["own_batch_size"], trial["facts"]["num_workers"]) == (5, 1)
        assert trial["avg_reader_cost"] > 0 and trial["final_loss"] is not None
