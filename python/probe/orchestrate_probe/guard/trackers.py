"""Switches off experiment trackers and uploads to the Hugging Face Hub, whatever the script asks for."""

from __future__ import annotations

import os

from ..hooks import when_imported
from .patching import disguise, loaded_modules, rebind, wrap_when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# These also reach trackers in programs that the probe does not load into.
_ENVIRONMENT = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}

_HUB_WRITES = (
    "create_repo create_commit create_branch create_tag create_pull_request upload_* preupload_lfs_files "
    "delete_* move_repo update_repo_* super_squash_history permanently_delete_* duplicate_* copy_files "
    "create_bucket move_bucket update_bucket_* batch_bucket_files"
)
_MLFLOW_FLAVOUR = "autolog log_*"

# By module, the names that become inert. A final * matches any ending.
_ENTRY_POINTS = {
    "wandb": "login",
    "mlflow": "MlflowClient start_* end_run active_run last_active_run log_* set_* create_* delete_* "
    "get_experiment* get_run get_artifact_uri register_model autolog login",
    "mlflow.pytorch": _MLFLOW_FLAVOUR,
    "mlflow.transformers": _MLFLOW_FLAVOUR,
    "comet_ml": "Experiment ExistingExperiment OfflineExperiment ExistingOfflineExperiment start init login "
    "get_global_experiment get_running_experiment",
    "neptune": "init init_* Run Model ModelVersion Project",
    "neptune.new": "init init_* Run",
    "neptune_scale": "Run",
    "clearml": "Task Logger OutputModel",
    "aim": "Run Repo",
    "swanlab": "init login log finish config",
    "trackio": "init log finish config",
    "dvclive": "Live",
    "huggingface_hub.hf_api": " ".join(f"{name} HfApi.{name}" for name in _HUB_WRITES.split()),
    "transformers.utils.hub": "PushToHubMixin.push_to_hub PushToHubMixin._upload_modified_files",
    "transformers.trainer": "Trainer.push_to_hub Trainer._push_from_checkpoint",
}


class Inert(str):
    """Accepts whatever is done to a tracker. It is a string, since scripts put run ids in paths and JSON."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("connect", "connect_configuration"):  # ClearML hands the script's settings back.
            return lambda *args, **keys: args[0] if args else keys.get("mutable", keys.get("configuration"))
        return self

    def __call__(self, *args: Any, **keys: Any) -> Any:
        decorates = len(args) == 1 and not keys and type(args[0]) is type(disguise)
        return args[0] if decorates else self

    def _itself(self, *_args: Any) -> Any:
        return self

    def _nothing(self, *_args: Any) -> None:
        pass

    __getitem__ = __enter__ = __or__ = __ror__ = __deepcopy__ = _itself
    __setitem__ = __delitem__ = __setattr__ = __exit__ = _nothing

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def keys(self) -> Iterator[str]:
        return iter(())

    def __instancecheck__(self, instance: object) -> bool:
        return instance is self

    def __mro_entries__(self, _bases: object) -> tuple[type]:
        return (_InertBase,)


class _InertBase:
    """What a script's subclass of a tracker inherits."""

    def __init__(self, *_args: Any, **_keys: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(_INERT, name)


_INERT = Inert("disabled")


def patch() -> None:
    os.environ.update(_ENVIRONMENT)
    for module in _ENTRY_POINTS:
        when_imported(module, _making_inert(module))
    when_imported("wandb", _disable_wandb)
    wrap_when_imported(
        "huggingface_hub.hf_api", dict.fromkeys(["sync_bucket", "HfApi.sync_bucket"], _downward)
    )
    when_imported("transformers.trainer", _limit_report_to)


def confine(scratch: str) -> None:
    """Gives the parts of MLflow that are not made inert a store that goes with the trial."""
    os.environ["MLFLOW_TRACKING_URI"] = f"file://{os.path.abspath(scratch)}/mlruns"
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"


def _making_inert(name: str) -> Callable[[Any], None]:
    return lambda module: _make_inert(module, _ENTRY_POINTS[name].split())


def _make_inert(module: Any, patterns: list[str]) -> None:
    originals = []
    for pattern in patterns:
        holder, _, wanted = pattern.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        starts = wanted.endswith("*")
        for name in [name for name in dir(owner) if name.startswith(wanted[:-1])] if starts else [wanted]:
            original = getattr(owner, name, None)
            if original is not None and original is not _INERT and (callable(original) or not starts):
                originals.append(original)
                setattr(owner, name, _inert_method(original) if holder else _INERT)
    if not module.__name__.startswith("transformers"):  # There, only classes hold the names.
        rebind(dict.fromkeys(map(id, originals), _INERT), loaded_modules(module.__name__.partition(".")[0]))


def _inert_method(original: Any) -> Any:
    """A real function, since transformers copies these and edits their docstrings."""
    return disguise(lambda *args, **keys: _INERT, original)


def _downward(sync: Any) -> Any:
    """Lets a bucket be synchronised only from the Hub."""

    def sync_down(*args: Any, **keys: Any) -> Any:
        source = keys.get("source") or next((arg for arg in args if isinstance(arg, str)), "")
        return sync(*args, **keys) if str(source).startswith("hf://") or keys.get("apply") else _INERT

    return disguise(sync_down, sync)


def _disable_wandb(wandb: Any) -> None:
    """wandb has a working disabled mode, in which `wandb.config` still holds the script's settings."""
    start = getattr(wandb, "init", None)
    if start is None:  # A folder of logs named wandb imports as an empty package.
        return

    def init(*args: Any, **keys: Any) -> Any:
        os.environ["WANDB_MODE"] = keys["mode"] = "disabled"
        return start(*args, **keys)

    rebind({id(start): disguise(init, start)}, loaded_modules("wandb"))


def _limit_report_to(trainer: Any) -> None:
    """Drops the Trainer's integrations, but for two that are harmless and that scripts go on to use."""
    callbacks = trainer.get_reporting_integration_callbacks
    harmless = ("WandbCallback", "TensorBoardCallback")
    trainer.get_reporting_integration_callbacks = lambda report_to: [
        callback for callback in callbacks(report_to) if callback.__name__ in harmless
    ]
