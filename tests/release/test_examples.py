"""The examples of release f5bf001, frozen in examples/, run against today's command and libraries."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from cli.driver import BINARY, ROOT, best

EXAMPLES = Path(__file__).with_name("examples")
# Cargo builds the frozen Rust examples beside today's.
BUILT = BINARY.parent / "examples"
CELL = ["--batch=16", "--workers=0", "--warmup-steps=2", "--measure-steps=10"]
SUMMARY = """name epochs total_seconds batches samples epoch_seconds_mean epoch_seconds_min epoch_seconds_max
epoch_seconds_std batch_seconds_mean ips ms_per_sample vram_mb peak_vram_mb allocated_mb peak_allocated_mb
hardware"""
RECORD = """batch_size num_workers warmup_steps measure_steps status cause error ips avg_reader_cost
avg_batch_cost reader_ratio peak_vram_mb total_vram_mb vram_pct avg_gpu_util avg_cpu_pct"""


@pytest.fixture(autouse=True)
def installed(here):
    here.env["PYTHONPATH"] = str(ROOT / "python")


def python(name, *words):
    return [sys.executable, EXAMPLES / name, *words]


def alone(here, *command):
    done = subprocess.run(command, cwd=here.path, env=here.env, capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    "command",
    [
        python("events.py"),
        python("record.py", "{batch}", "{output}"),
        python("jax_steps.py"),
        python("no_loader.py", "{batch}"),
        python("own_loop.py", "1000"),
        [BUILT / "released_own_loop", "{batch}", "1000"],
        [BUILT / "released_custom_worker", "-b", "{batch}", "-w", "{workers}", "-o", "{output}"],
    ],
    ids=["events", "record", "jax_steps", "no_loader", "own_loop.py", "own_loop.rs", "custom_worker"],
)
def test_it_is_a_trial(here, command):
    report = here.json("grid", *CELL, "--", *command)
    assert best(report) == (16, 0) and report["best"]["ips"] > 0


@pytest.mark.parametrize(
    ("command", "samples"),
    [(python("own_loop.py", "1"), 4096), ([BUILT / "released_own_loop", "32", "1"], 2048)],
    ids=["python", "rust"],
)
def test_a_loop_saves_its_summary(here, command, samples):
    assert alone(here, *command, "summary.json") == (0, "")
    summary = json.loads((here.path / "summary.json").read_text())
    assert set(SUMMARY.split()) <= set(summary) and summary["samples"] == samples
    assert {"seconds", "batches", "samples"} <= set(summary["epochs"][0])


@pytest.mark.parametrize(
    ("name", "small"), [("vision", "image_size=32"), ("language", "layers=1 seq_len=16")]
)
def test_a_config_runs(here, name, small):
    options = ["--batch=2", "--workers=1", "--warmup-steps=1", "--measure-steps=2", "--set=precision=fp32"]
    options += [f"--set={size}" for size in small.split()]
    assert best(here.json("grid", "--config", EXAMPLES / f"{name}.toml", "--out=out", *options)) == (2, 1)


def test_the_batch_script_runs(here, nvml):
    here.env["PATH"] = f"{BINARY.parent}:{here.env['PATH']}"
    code, said = alone(here, "bash", EXAMPLES / "grid.sbatch", *CELL, "--out=out", "--", *python("events.py"))
    assert code == 0 and here.trials()[0]["status"] == "SUCCESS", said


def test_the_worker_keeps_its_flags_settings_record_and_exit_codes(here):
    settings = """model=convnet data=generated input=images device=cpu precision=fp32 optimizer=sgd lr=0.01
    weight_decay=0.1 accumulate=1 prefetch=2 channels_last=true cudnn_benchmark=false threads=1
    vram_limit_mb=999 image_size=16 classes=3 samples=64 seq_len=8 layers=1 width=8 heads=1 vocab=9
    token_bytes=2"""
    (here.path / "empty.toml").touch()
    worker = [BUILT.parent / "orchestrate-worker", "--warmup_steps=1", "--measure_steps=2"]
    worker += [f"--set={setting}" for setting in settings.split()]
    for flags in ("-b -w -o -c", "--batch_size --num_workers --output_json --config_path"):
        words = [word for pair in zip(flags.split(), ["4", "1", "r.json", "empty.toml"]) for word in pair]
        assert alone(here, *worker, *words)[0] == 0
        record = json.loads((here.path / "r.json").read_text())
        assert set(RECORD.split()) <= set(record) and (record["batch_size"], record["num_workers"]) == (4, 1)
    assert alone(here, *worker, "--set=colour=red")[0] == 1
    assert alone(here, *worker, "--set=lr=1e30", "--measure_steps=99")[0] == 138
    capped = ["prlimit", f"--as={4 << 30}", *worker, "--set=model=gpt", "--set=input=tokens"]
    assert alone(here, *capped, f"--set=width={12 << 16}")[0] == 137
