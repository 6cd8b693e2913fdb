"""Talks to the parent: one line to say whether forking will do, then a forked trial for each request."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import socket
import sys
import termios
from typing import Any, NoReturn

from .. import guard
from . import entrance, plan
from .command import CannotFork, Command, parse
from .preload import preload

# Three standard streams, then the doors of the sandbox.
_MOST_DESCRIPTORS = 5


def serve(argv: list[str]) -> Command:
    """Returns only in a trial, with its descriptors and variables set. The server exits from in here."""
    parent = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    try:
        _prepare(parse(argv))
    except Exception as error:
        reason = str(error) if isinstance(error, CannotFork) else repr(error)
        _answer(parent, ready=False, reason=reason)
        os._exit(0)
    _answer(parent, ready=True)
    # The kernel reaps the guardians.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors = _receive(parent)
        sys.stdout.flush()
        sys.stderr.flush()
        guardian = os.fork()
        if guardian == 0:
            parent.close()
            _split(request["guardian"], descriptors[:3])
            entrance.enter(request.get("doors", []), descriptors[3:])
            os.environ.update(request["env"])
            return parse(request["argv"])
        for descriptor in descriptors:
            os.close(descriptor)
        _answer(parent, pid=guardian)


def _prepare(command: Command) -> None:
    libraries = plan.libraries(command)
    sys.argv = [command.target, *command.arguments]
    # Libraries keep what they find as they load: tracker variables, and functions of `os`.
    protection = os.environ.pop("ORCHESTRATE_GUARD", "divert")
    if protection != "off":
        guard.prepare(divert=protection == "divert")
    preload(libraries, command)


def _answer(parent: socket.socket, **keys: object) -> None:
    try:
        parent.sendall(json.dumps(keys).encode() + b"\n")
    except OSError:
        os._exit(0)


def _receive(parent: socket.socket) -> tuple[dict[str, Any], list[int]]:
    line, descriptors = b"", []
    while not line.endswith(b"\n"):
        try:
            data, more, _, _ = socket.recv_fds(parent, 1 << 16, _MOST_DESCRIPTORS)
        except (OSError, KeyboardInterrupt):
            data = b""
        if not data:
            os._exit(0)
        for descriptor in more:
            os.set_inheritable(descriptor, False)
        line += data
        descriptors += more
    return json.loads(line), descriptors


def _split(guardian: list[str], descriptors: list[int]) -> None:
    """Forks again. This process becomes the guardian, and its child returns as the trial."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    output = descriptors[2]
    with contextlib.suppress(OSError):  # It is often no terminal.
        fcntl.ioctl(output, termios.TIOCSCTTY, 0)
    trial = os.fork()
    if trial != 0:
        _become_guardian(guardian, trial, descriptors)
    os.setpgid(0, 0)
    if os.isatty(output):
        _take_terminal(output)
    _install({1: output, 2: output}, descriptors)


def _take_terminal(terminal: int) -> None:
    """Reads from it, and runs in its foreground, as `terminal.rs` arranges for a fresh trial."""
    os.dup2(terminal, 0)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with contextlib.suppress(OSError):
        os.tcsetpgrp(terminal, os.getpgrp())
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _become_guardian(guardian: list[str], trial: int, descriptors: list[int]) -> NoReturn:
    try:
        # Both do this, so that the group exists whichever of them runs first.
        with contextlib.suppress(OSError):
            os.setpgid(trial, trial)
        _install(dict(enumerate(descriptors)), descriptors)
        os.execvp(guardian[0], [*guardian, str(trial)])
    except OSError as error:
        os.write(2, f"orchestrate: cannot start {guardian[0]}: {error}\n".encode())
    finally:
        os.kill(trial, signal.SIGKILL)
        os._exit(127)


def _install(standard: dict[int, int], received: list[int]) -> None:
    for number, descriptor in standard.items():
        os.dup2(descriptor, number)
    for descriptor in received:
        os.close(descriptor)
