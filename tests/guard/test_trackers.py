"""Trackers are switched off, and a script that uses them still runs. The trackers here are stand-ins."""

import pytest

LOUD = "def loud(*args, **keys):\n    raise SystemExit('the tracker was reached')\n"

USES = {
    "mlflow": (
        "start_run = log_metric = set_tracking_uri = MlflowClient = loud",
        """
mlflow.set_tracking_uri("somewhere")
with mlflow.start_run() as run:
    mlflow.log_metric("loss", 1.0)
    json.dumps({"id": run.info.run_id})
    os.makedirs(os.path.join("out", run.info.run_id))
mlflow.MlflowClient().create_run("0")
assert os.environ["SCRATCH"] in os.environ["MLFLOW_TRACKING_URI"]
""",
    ),
    "comet_ml": (
        "Experiment = start = loud",
        """
class Mine(comet_ml.Experiment):
    pass
Mine(api_key="key").log_metric("loss", 1.0)
with comet_ml.start(online=True).train():
    pass
""",
    ),
    "neptune": (
        "init_run = Run = loud",
        """
run = neptune.init_run(mode="async")
run["settings"] = {}
run["train/loss"].append(1.0)
assert isinstance(run, neptune.Run)
""",
    ),
    "clearml": (
        "class Task:\n    init = loud",
        """
task = clearml.Task.init(project_name="p")
assert task.connect({"lr": 1}) == {"lr": 1}
task.get_logger().report_scalar("loss", "train", 1.0, 0)
""",
    ),
    "aim": ("Run = loud", "aim.Run(repo='.').track(1.0, name='loss')"),
    "wandb": (
        "login = loud\ndef init(mode=None):\n    return mode",
        """
os.environ["WANDB_MODE"] = "online"
wandb.login(key="key")
assert wandb.init(mode="online") == os.environ["WANDB_MODE"] == "disabled"
""",
    ),
}


@pytest.mark.parametrize("tracker", USES)
def test_a_script_runs_without_reaching_its_tracker(project, tracker):
    definitions, use = USES[tracker]
    project.module(tracker, LOUD + definitions)
    before = project.snapshot()
    assert project.run(f"import json, os, {tracker}\n{use}\nprint('finished')") == "finished\n"
    assert project.snapshot() == before
