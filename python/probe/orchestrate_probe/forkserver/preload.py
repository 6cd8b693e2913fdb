"""Imports libraries in the server, and makes sure that a forked child can still use them."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import signal
import sys
import threading
from importlib.machinery import PathFinder

from .command import CannotFork, Command

# With this, a library that asks whether there is a GPU does not thereby start CUDA.
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_REHEARSAL_SECONDS = 10


def preload(libraries: list[tuple[str, list[str]]], command: Command) -> None:
    already_loaded = set(sys.modules)
    own_setting = os.environ.get(_ASK_NVML)
    os.environ[_ASK_NVML] = "1"
    for name, attributes in libraries:
        _import(name, attributes)
        if _cuda_started():
            raise CannotFork(f"importing {name} starts CUDA")
        if threading.active_count() > 1:
            raise CannotFork(f"importing {name} starts a thread")
    if own_setting is None:
        del os.environ[_ASK_NVML]
    else:
        os.environ[_ASK_NVML] = own_setting
    if "torch" not in sys.modules:
        raise CannotFork("the script's imports do not load torch")
    _import("orchestrate_probe.measure.instrument", [])
    _refuse_shadows(set(sys.modules) - already_loaded, command.search_path)
    _rehearse()


def _import(name: str, attributes: list[str]) -> None:
    # What fails here is the script's to meet, and perhaps to catch.
    with contextlib.suppress(Exception):
        module = importlib.import_module(name)
        for attribute in attributes:
            # Lazy packages load a name when it is first asked for.
            if not hasattr(module, attribute):
                importlib.import_module(f"{name}.{attribute}")


def _cuda_started() -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    # This call starts nothing, and succeeds only once something else has.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def _refuse_shadows(loaded: set[str], search_path: list[str]) -> None:
    """A module of the user's with a library's name would now lose to the one that is loaded."""
    for name in sorted(name for name in loaded if "." not in name and name != "__mp_main__"):
        spec = PathFinder.find_spec(name, search_path)
        if spec and spec.origin and spec.origin != getattr(sys.modules[name], "__file__", None):
            raise CannotFork(f"{spec.origin} has the name of a module that the libraries import")


def _rehearse() -> None:
    """If an import has used OpenMP's threads, a child hangs in its first parallel operation."""
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(_REHEARSAL_SECONDS)
            from ..torch_internals import cuda_is_lost_to_fork

            sys.modules["torch"].ones(1 << 20).exp().sum()
            os._exit(int(cuda_is_lost_to_fork()))
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1] != 0:
        raise CannotFork("torch does not work in a process forked after the script's imports")
