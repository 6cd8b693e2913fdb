"""Takes a forked trial into its sandbox, by the steps of `entrance.rs` in crates/sandbox."""

from __future__ import annotations

import ctypes
import os

_NAMESPACES = {"user_namespace": 0x10000000, "mount_namespace": 0x00020000}
_PR_SET_NO_NEW_PRIVS = 38
_LANDLOCK_RESTRICT_SELF = 446  # The same on every architecture.
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def enter(doors: list[str], descriptors: list[int]) -> None:
    """Goes through each door, and closes its descriptor. The process must have one thread."""
    cwd = os.getcwd()
    for door, descriptor in zip(doors, descriptors):
        if door == "landlock":
            _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            _call("syscall", _LANDLOCK_RESTRICT_SELF, descriptor, 0)
        else:
            _call("setns", descriptor, _NAMESPACES[door])
        os.close(descriptor)
    if "user_namespace" in doors and os.geteuid() != 0:
        # Entering grants every capability, and no `exec` follows that would drop them.
        header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        _call("capset", ctypes.addressof(header), ctypes.addressof(nothing))
    os.chdir(cwd)


def _call(function: str, *arguments: int) -> None:
    if getattr(_libc, function)(*map(ctypes.c_long, arguments)) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
