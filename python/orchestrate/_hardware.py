"""The machine, under the keys that a stored run has. What cannot be read is None."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
import shutil
from pathlib import Path
from typing import Any

from ._shared.gpu import MIB, cuda


def read() -> dict[str, Any]:
    cpuinfo = _text("/proc/cpuinfo")

    def values(key: str) -> list[str]:
        return re.findall(rf"^{key}\s*:\s*(.*?)\s*$", cpuinfo, re.MULTILINE)

    driver, driver_cuda = _driver()
    release = re.findall(r'^PRETTY_NAME="?([^"\n]*)', _text("/etc/os-release"), re.MULTILINE)
    open_files = re.search(r"^Max open files\s+(\d+)", _text("/proc/self/limits"), re.MULTILINE)
    has_shm = os.path.isdir("/dev/shm")
    return {
        "gpus": _gpus(),
        "driver": driver,
        "driver_cuda": driver_cuda,
        "os": ", ".join([*release, f"{platform.system()} {platform.release()}"]),
        "cpu": next(iter(values("model name")), None),
        "physical_cores": len(set(zip(values("physical id"), values("core id")))) or None,
        "logical_cores": len(values("processor")) or os.cpu_count(),
        "usable_cores": _usable_cores(),
        "ram_mb": _ram_mb(),
        "shm_mb": round(shutil.disk_usage("/dev/shm").total / MIB) if has_shm else None,
        "open_files": int(open_files[1]) if open_files else None,
    }


def _text(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files, for each cgroup above this process that sets a limit in them."""
    found = []
    for line in _text("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                words = " ".join(_text(Path("/sys/fs/cgroup", controllers, group, n)) for n in names).split()
                if words and all(word.isdecimal() for word in words):
                    found.append([int(word) for word in words])
    return found


def _granted(variable: str) -> list[int]:
    """What Slurm has granted this job, if anything. Not every site enforces it."""
    value = os.environ.get(variable, "") if "SLURM_JOB_ID" in os.environ else ""
    return [int(value)] if value.isdecimal() and int(value) else []


def _usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    by_quota = [max(1, pair[0] // pair[1]) for pair in quotas if len(pair) == 2]
    return min([allowed, *by_quota, *_granted("SLURM_CPUS_ON_NODE")])


def _ram_mb() -> int | None:
    sizes = [1024 * int(kb) for kb in re.findall(r"MemTotal:\s*(\d+)", _text("/proc/meminfo"))]
    sizes += [limit[0] for limit in _limits("memory", "memory.max", "memory.limit_in_bytes")]
    by_core = [mb * cores for mb in _granted("SLURM_MEM_PER_CPU") for cores in _granted("SLURM_CPUS_ON_NODE")]
    sizes += [mb * MIB for mb in _granted("SLURM_MEM_PER_NODE") or by_core]
    return round(min(sizes) / MIB) if sizes else None


def _gpus() -> list[dict[str, Any]]:
    module = cuda()
    return [
        {
            "name": gpu.name,
            "uuid": f"GPU-{gpu.uuid}" if hasattr(gpu, "uuid") else None,
            "compute_capability": f"{gpu.major}.{gpu.minor}",
            "total_mb": round(gpu.total_memory / MIB),
            # Asking torch would open a context on each GPU.
            "used_mb": None,
            "free_mb": None,
        }
        for gpu in (map(module.get_device_properties, range(module.device_count())) if module else ())
    ]


def _driver() -> tuple[str | None, str | None]:
    """The NVIDIA driver's version, and the newest CUDA that it supports."""
    with contextlib.suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() == 0:
            version, number = ctypes.create_string_buffer(96), ctypes.c_int()
            nvml.nvmlSystemGetDriverVersion(version, len(version))
            nvml.nvmlSystemGetCudaDriverVersion(ctypes.byref(number))
            nvml.nvmlShutdown()
            newest = f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else None
            return version.value.decode() or None, newest
    return None, None
