"""CUDA, NCCL, shared memory and the kernel cache work under the protection, for root and an ordinary user."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from cli.driver import BINARY
from protection.jobs import files_of, log_of, write
from protection.machines import LANDLOCK

GRID = ["grid", "--batch=8,16,32", "--workers=2", "--confirm=0", "--warmup-steps=5", "--measure-steps=20"]
USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.mark.skipif(os.geteuid() != 0, reason="NOT TESTED: only root can become another user")
@pytest.mark.parametrize(
    ("prefix", "uid", "protection"),
    [([], 0, "overlay"), (USER, 65534, "overlay"), (LANDLOCK, 0, "landlock")],
    ids=["root", "user", "landlock"],
)
def test_a_gpu_job_trains_and_harms_nothing(here, prefix, uid, protection):
    with tempfile.TemporaryDirectory() as base:
        project, home = Path(base, "project"), Path(base, "home")
        write(Path(base), {"project/best.pt": "precious", "project/old/a": "", "home/notes": ""})
        shutil.copy(Path(__file__).with_name("protected_job.py"), project)
        binary = shutil.copy(BINARY, base)
        subprocess.run(["chown", "-R", f"{uid}:{uid}", base], check=True)
        before = files_of(project)
        env = {
            name: value for name, value in here.env.items() if "CACHE" not in name and name != "PYTHONPATH"
        }
        command = [*prefix, binary, *GRID, "--", sys.executable, "protected_job.py"]
        subprocess.run(command, cwd=project, env={**env, "HOME": str(home)}, check=True)

        trials = [json.loads(path.read_text()) for path in project.glob("runs/*/trials/*.json")]
        assert {(trial["status"], trial["protection"]) for trial in trials} == {("SUCCESS", protection)}
        assert any(trial["forked"] for trial in trials) and all(trial["peak_vram_mb"] for trial in trials)
        assert files_of(project) == before and (home / "notes").exists()
        views = [json.loads(line[5:]) for line in log_of(project).splitlines() if line.startswith("view ")]
    assert sorted(view.pop("kernel_was_cached") for view in views) == [False] + [True] * (len(trials) - 1)
    expected = {"uid": uid, "owner": uid, "home": str(home), "removed": protection == "overlay", "sum": 128}
    assert views == [{**expected, "shm_blocks": os.statvfs("/dev/shm").f_blocks}] * len(trials)
