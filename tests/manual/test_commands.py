"""The commands of the README and the short pages run as they are written, on tiny CPU jobs."""

import json
import re
import shutil
import subprocess

import pytest
from cli import local_slurm
from cli.driver import BINARY, FAKE_TRIAL, ROOT
from manual.pages import blocks, commands

NOT_RUN = {
    "pip install git+URL": "it builds for minutes; scripts/check-install runs it",
    "scripts/orchestrate grid --batch 8..256 --workers 0..8": "it builds, and then measures for minutes",
    "scripts/test": "it is what runs this test",
}
# The constants that make each example tiny.
SMALLER = {
    "train.py": {"IMAGES": 2048, "CHANNELS": 1},
    "finetune.py": {"USUAL_TOKENS": 4, "WIDTH": 8, "LAYERS": 1},
}
# `tune` is given no ranges on these pages, and reads them from here.
FEW_SETTINGS = 'batch = "2,32"\nworkers = "0"\n'
# Where a page says `train.py`, it means the reader's own. This one reports its steps at once.
OWN_SCRIPT = f"""
import runpy, sys
sys.argv[1:] = ["steps(count=round(700 * 200 / b), rate=min(4.0 * b, 100.0 + 50 * min(w, 2)))"]
runpy.run_path({str(FAKE_TRIAL)!r})  # It appends to ORCHESTRATE_EVENTS.
"""


@pytest.fixture(autouse=True)
def project(here):
    shutil.copytree(ROOT / "examples", here.path / "examples")
    for name, constants in SMALLER.items():
        script = here.path / "examples" / name
        for constant, value in constants.items():
            text, found = re.subn(rf"(?m)^{constant} = .*", f"{constant} = {value}", script.read_text())
            assert found == 1, constant
            script.write_text(text)
    (here.path / "train.py").write_text(OWN_SCRIPT)
    (here.path / "orchestrate.toml").write_text(FEW_SETTINGS)
    here.env.update(PATH=f"{BINARY.parent}:{here.env['PATH']}", OMP_NUM_THREADS="1")


def follow(here, page):
    """Runs the page's commands in order, and returns what each printed."""
    printed = []
    for command in commands(ROOT / page):
        if command not in NOT_RUN:
            shell = ["bash", "-o", "pipefail", "-c", command]
            done = subprocess.run(
                shell, cwd=here.path, env=here.env, capture_output=True, text=True, timeout=900
            )
            assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
            printed.append(done.stdout)
    return printed


def test_no_page_and_no_excuse_is_forgotten():
    readme = commands(ROOT / "README.md")
    assert set(NOT_RUN) <= set(readme)
    assert set(readme) - set(NOT_RUN) <= set(commands(ROOT / "docs/walkthrough.md"))


def test_the_walkthrough(here):
    printed = follow(here, "docs/walkthrough.md")
    assert any("epoch 9: loss" in text for text in printed)
    assert json.loads(printed[-1])["best"]["status"] == "SUCCESS"


def test_finetuning(here):
    follow(here, "docs/finetuning.md")
    config = dict(line.split(": ") for line in here.lines("examples/finetune.yaml"))
    batch, accumulation = int(config["per_device_train_batch_size"]), config["gradient_accumulation_steps"]
    assert batch > 2 and batch * int(accumulation) == 32


def test_a_slow_loader(here):
    (answer,) = follow(here, "docs/slow-loader.md")
    assert re.search(r"denoise\s+\(", answer)


def test_an_overnight_grid(here):
    follow(here, "docs/overnight.md")
    assert {(8, 0), (256, 8), (512, 8)} <= set(here.calls())
    header, *rows = here.lines("grid.csv")
    assert "axis_precision" in header and len(rows) == 4


@pytest.mark.slow
def test_a_cluster(here, nvml):
    if not local_slurm.is_installed():
        pytest.skip("Slurm is not installed: slurmctld, slurmd, slurm-client and munge")
    (config,) = blocks(ROOT / "docs/cluster.md", "toml")
    (here.path / "orchestrate.toml").write_text(config)
    with local_slurm.running() as slurm:
        here.env = {name: value for name, value in here.env.items() if not local_slurm.is_slurms(name)}
        here.env["SLURM_CONF"] = slurm.env["SLURM_CONF"]
        follow(here, "docs/cluster.md")
    for out in ("runs/slurm", "runs/one-job"):
        assert here.json("report", out)["best"]["num_workers"] == 2
    assert all("slurm_job" in trial for trial in here.trials("runs/slurm"))
