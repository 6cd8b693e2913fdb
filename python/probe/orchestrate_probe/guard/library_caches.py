"""Knows the caches that libraries keep for themselves.

Their new files are written in place: native code shares them, and their owners survive being killed.
"""

from __future__ import annotations

import os
import sys

from .view import within

_VARIABLES = (
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "HF_XET_CACHE",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "JAX_COMPILATION_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)
# These folder names give a cache away wherever it is, as under a `cache_dir=` argument.
_NAMES = ("/__pycache__/", "/models--", "/datasets--", "/.locks/", "/torchinductor_")

_resolved: dict[str, str] = {}


def holds(path: str) -> bool:
    """Whether a resolved path lies in a library's cache."""
    if any(name in path + "/" for name in _NAMES):
        return True
    for folder in _folders():
        if folder not in _resolved:
            _resolved[folder] = os.path.realpath(os.path.expanduser(folder))
        # A variable that points at the project, or above it, must not waive the protection.
        if within(path, _resolved[folder]) and not within(os.getcwd(), _resolved[folder]):
            return True
    return False


def is_working_file(path: str) -> bool:
    """Whether a cache's owner must be able to change this file for real, however old it is."""
    return path.endswith((".lock", "/lock", ".ninja")) or ".incomplete" in path


def _folders() -> list[str]:
    """Read afresh each time, since scripts often set these variables themselves."""
    variable = os.environ.get
    cache = variable("XDG_CACHE_HOME") or "~/.cache"
    hugging_face = variable("HF_HOME") or f"{cache}/huggingface"
    folders = [f"{hugging_face}/{name}" for name in ("hub", "datasets", "modules", "xet")]
    folders += [
        getattr(sys.modules.get("torch.hub"), "_hub_dir", None)
        or (variable("TORCH_HOME") or f"{cache}/torch") + "/hub",
        (variable("TRITON_HOME") or "~") + "/.triton",
        f"{cache}/torch_extensions",
        f"{cache}/matplotlib",
    ]
    return [str(folder) for folder in (*folders, *map(variable, _VARIABLES)) if folder]
