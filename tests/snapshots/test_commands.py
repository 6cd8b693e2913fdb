"""Help, errors, and the commands that run no trial."""

import os

from snapshots.test_live import MACHINE

COMMANDS = "grid tune resume report compare vram validate estimate monitor doctor completions setup-worker"
BAD_USAGE = """
gird
grid --bach 8
grid --batch 0..8
grid --batch 256..8
grid --workers -1
grid --batch 1..5000:1 --workers 0..99
grid --timeout soon
grid --max-vram 80
grid --tolerance 0.5
grid --baseline 8
grid --format yaml
grid --config none.toml
grid --fresh --accept-changes
grid --out /dev/null/x -- true
grid --effective-batch 9 --batch 2,4
grid --epochs 2 -- true
grid --axis precision=a,b -- true
grid --axis prefetch=0 -- true
grid --model gpt -- true
grid -- true {bacth}
grid --gpus 7 -- true
grid --slurm-time 30
grid --slurm-jobs 2 -- true
grid --sbatch=--array=1
tune python train.py
vram --soak 1m -- true
vram --workers 0..4 -- true
vram --precision fp16 -- true
validate --axis prefetch=2,4 -- true
validate --effective-batch 8 --batch 8 --max-batch 3
resume
report .
compare a b
estimate
estimate --model resnet5
estimate --model gpt --set layers=0
estimate --parameters many
monitor -- ./missing
"""
BAD_CONFIGS = [
    "confirm = 0\nwokers = 4",
    "\n\nbatch = 8..256",
    'batch = "256..8"',
    "workers = 1\nnum_workers = 2",
    "no_prune = 3",
    'format = "yaml"',
    "[grid]\nbatch = 8",
    "command = 3",
    "colour = 1",
]


def test_help(screen):
    screen.run("--help")
    for command in COMMANDS.split():
        screen.run(f"{command} --help")
    screen.matches()


def test_help_all(screen):
    for command in ("grid", "report", "validate", "estimate"):
        screen.run(f"{command} --help-all")
    screen.matches()


def test_bad_usage(screen, nvml):
    for line in BAD_USAGE.strip().splitlines():
        screen.run(line)
    screen.matches()


def test_bad_config(screen, here):
    for config in BAD_CONFIGS:
        (here.path / "orchestrate.toml").write_text(config)
        screen.note(repr(config))
        screen.run("grid -- true")
    screen.matches()


def test_estimate(screen, here, nvml):
    screen.run("estimate --model resnet50 --batch 32,160,190,512")
    screen.run("estimate --model gpt --batch 4 --format json")
    screen.run("estimate --parameters 7B --precision pure-bf16 --optimizer sgd --models 2")
    here.env["CUDA_VISIBLE_DEVICES"] = ""
    screen.run("estimate --input 784 --hidden 512,256 --vocab 10")
    screen.matches()


def test_monitor(screen, here, nvml):
    screen.mask(r"(?m)^ +[\d.]+ s  ", "# s  ")
    screen.mask(r"(?m)(Host:? +|Peaks over |exit code 7).*$", r"\1#")
    screen.mask(r"(?s)(# s  GPU 0.*?Host +#\n)\1+", r"\1")
    screen.run("monitor -- sh -c 'exit 7'")
    nvml("gpu 0 GPU-aaaa Stand-in 10000 1500 70 0")
    nvml(f"process 0 {os.getpid()} 99999999 8000")
    nvml("gpu 1 GPU-bbbb Stand-in 10000 8000 3 0")
    screen.run("monitor --duration 1ms")
    screen.run("monitor --duration 1ms --format json", hide=["host", "seconds", "samples"])
    screen.matches()


def test_doctor(screen, here, nvml):
    screen.mask(r"(?m)^(OS|CPU|Cores|RAM|/dev/shm)(  +).*$", r"\1\2#")
    screen.mask(r"(?m)^(warning|note): (/dev/shm holds|Only) .*\n(  .*\n)*", "")
    screen.mask(r"\d+ things? may", "# may")

    def doctor(python, worker, form="table"):
        for name, script in (("python", f"echo '{python}'"), ("worker", worker)):
            (here.path / name).write_text(f"#!/bin/sh\n{script}")
            (here.path / name).chmod(0o755)
        here.env["ORCHESTRATE_WORKER"] = str(here.path / "worker")
        screen.note(python)
        only = ["hardware", "why_no_gpu", "neighbours", "throttled", "python", "worker"]
        limited = ["prlimit", "--nofile=256"]
        screen.run(f"doctor --python ./python --format {form}", only, MACHINE, wrapper=limited)

    torch = '{"executable": "python", "python": "3.12.1", "torch": "2.11.0", %s}'
    doctor(torch % '"cuda": "13.0", "cudnn": "9.19.0", "uses_gpu": true', "true")
    doctor(torch % '"cuda": "13.0", "error": "no kernel image"', "echo 'error: no libtorch' >&2; exit 1")
    doctor(torch % '"uses_gpu": false', "true")
    nvml(f"process 1 {os.getpid()} 99999999 4000")
    nvml("gpu 0 GPU-aaaa Stand-in 10000 0 0 64")
    doctor('{"python": "3.8.0", "torch": "1.13.0"}', "true")
    doctor(torch % '"cuda": "13.0", "error": "no kernel image"', "true", "json")
    here.env["CUDA_VISIBLE_DEVICES"] = ""
    doctor('{"python": "3.12.1", "error": "No module named torch"}', "true")
    screen.matches()
