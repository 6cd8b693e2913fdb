"""Records the files of this folder from a released binary. Those of f5bf001 are never recorded again.

ORCHESTRATE_BINARY=RELEASE/orchestrate .venv/bin/pytest tests/release/record.py
"""

import json
import re
import sys
import textwrap

import pytest
from release.documents import json_keys
from release.stored import PROJECT, RUNS
from snapshots.jobs import FAILURES, INTERRUPTIBLE, JOBS, SCRIPT, TRAIN, Job

PYTORCH = """
import torch
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(torch.randn(4096, 64), batch_size=8)
torch.save(model.state_dict(), "last.pt")
for epoch in range(100):
    for x in loader:
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""
FEW_STEPS = "--warmup-steps 2 --measure-steps 20 --confirm 0"
# Batch 1 succeeds, and each further batch fails in its own way.
EVERY_FAILURE = f"exec({['train(100); hang()', *(code for _, code in FAILURES.values())]!r}[b - 1])"
ON_A_GPU = {
    **JOBS,
    "failures": Job(
        f"grid --batch 1..{len(FAILURES) + 1}:1 --workers 0 --confirm 0 --no-prune --timeout 5 "
        f"--max-ram 100M {SCRIPT}",
        TRAIN + EVERY_FAILURE,
    ),
    "budget": Job(
        f"grid --batch 8..32 --workers 0 --confirm 0 --budget 8 {SCRIPT}",
        TRAIN + "b == 16 or 'INTERRUPTIBLE' not in os.environ or hang(); train(b); hang()",
    ),
}


def pack(name, folder):
    """It leaves out the fake jobs' event files, which are long and all alike."""
    files = [*folder.glob("train.py"), folder / "out/run.json", *sorted(folder.glob("out/trials/*"))]
    lines = []
    for path in files:
        text = path.read_text().replace(str(folder), PROJECT)
        text = re.sub(r"/\S*/cache\d+/", "/home/user/.cache/", text).replace(sys.prefix, "/home/user/venv")
        if path.suffix != ".jsonl" or name in ("pytorch", "worker"):
            contents = json.loads(text) if path.suffix == ".json" else text
            lines.append(json.dumps([str(path.relative_to(folder)), contents], separators=(",", ":")))
    (RUNS / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("name", ON_A_GPU)
def test_record_a_run_on_a_stand_in_gpu(here, nvml, name):
    here.run(*ON_A_GPU[name].prepare(here), wrapper=INTERRUPTIBLE, code=None)
    pack(name, here.path)


def test_record_a_pytorch_script(here):
    (here.path / "train.py").write_text(PYTORCH)
    here.run(*f"grid --batch 16,32 --workers 0,1 {FEW_STEPS} {SCRIPT}".split())
    pack("pytorch", here.path)


def test_record_the_worker(here):
    here.run(*f"grid --batch 4,8 --workers 0 {FEW_STEPS} --set precision=fp32 --out out".split())
    pack("worker", here.path)


# A value for each kind that the help names, and for the flags that need one of their own.
VALUES = {
    **dict.fromkeys(["LIST", "N", "N,.."], "8"),
    **dict.fromkeys(["DIR", "FILE", "PATH", "PROGRAM", "NAME"], "name"),
    **{"TIME": "10m", "AMOUNT": "80%", "PERCENT": "2%", "PRICE": "2.49", "SIZE": "32G", "F": "json"},
    **{"NAME=A,B": "mode=a,b", "BATCH,WORKERS": "8,0", "KEY=VALUE": "layers=2", "[TYPE:]N": "a100:2"},
    **{"FLAG": "--qos=short", "MODEL": "gpt", "P": "bf16"},
}
# The help leaves these out.
ALIASES = {
    "batch": ["batch-size", "batch_size", "batch-sizes", "batches"],
    "workers": ["num-workers", "num_workers"],
    "warmup-steps": ["warmup_steps"],
    "measure-steps": ["measure_steps"],
    "price-per-hour": ["price"],
    "slurm-partition": ["partition"],
    "slurm-account": ["account"],
    "parameters": ["params"],
    "vocab": ["vocabulary", "classes"],
}


def flags_of(help_text):
    found = re.findall(r"^ +(?:-\w, )?--([\w-]+)(?: <(\S+)>)?", help_text, re.M)
    return [
        f"--{name}={VALUES[kind]}" if kind else f"--{name}"
        for flag, kind in found
        for name in [flag, *ALIASES.get(flag, [])]
        if flag != "help"
    ]


def save(name, lists):
    text = "".join(f"[{title}]\n{wrapped(words)}\n" for title, words in lists.items())
    (RUNS.parent / name).write_text(text)


def wrapped(words):
    return textwrap.fill(" ".join(words), 110, break_on_hyphens=False, break_long_words=False)


def test_record_the_flags(here):
    listed = here.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = [name for name in re.findall(r"^  (\S+)", listed, re.M) if name != "help"]
    save("flags.txt", {name: flags_of(here.run(name, "--help-all").stdout) for name in commands})


def test_record_the_json_keys(here, nvml):
    save("keys.txt", {name: sorted(keys) for name, keys in json_keys(here).items()})
