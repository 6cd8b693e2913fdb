"""Real torch, safetensors, Lightning and transformers, in one process because they are slow to import."""

import pytest
from guard.harness import SCRIPTS, Project

OLD = ["old.pt", "old.safetensors", "old.npy", "hf/model.safetensors", "hf/checkpoint-0/model.safetensors"]
# As in the fork server: the libraries are loaded before the guard is installed.
PRELOAD = "from orchestrate_probe import guard; guard.prepare(True); import torch, safetensors.torch"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("frameworks").resolve())
    project.write(dict.fromkeys([*OLD, "lightning_logs/version_0/hparams.yaml"], "precious"))
    before = project.snapshot()
    return project, before, project.run(SCRIPTS / "frameworks.py", BEFORE_GUARD=PRELOAD)


@pytest.mark.parametrize(
    "part",
    [
        "dataset_cache",
        "torch_files",
        "safetensors_files",
        "numpy_files",
        "tensorboard_files",
        "lightning_fit",
        "hugging_face_trainer",
    ],
)
def test_the_script_reads_back_what_it_saved(trial, part):
    _, _, output = trial
    assert f"passed {part}\n" in output, output


def test_the_project_is_as_it_was(trial):
    project, before, _ = trial
    assert project.snapshot() == before
