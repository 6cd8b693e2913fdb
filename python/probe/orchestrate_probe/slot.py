"""Keeps a trial that shares its machine to its own GPUs and ports, whichever its launcher or script names."""

from __future__ import annotations

import os

from .guard.patching import disguise
from .hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def install(gpus: str, scratch: str) -> None:
    if gpus:
        _keep_to(gpus.split(","))
    when_imported("torch.distributed", lambda module: _move_ports(module, scratch))


def _keep_to(own: list[str]) -> None:
    """A wrapper may have set the variable already, and the script may yet."""
    environment = type(os.environ)
    assign = environment.__setitem__

    def set_item(self: Any, name: str, value: str) -> None:
        is_list = name == _VISIBLE and isinstance(value, str)
        assign(self, name, _within(own, value) if is_list else value)

    environment.__setitem__ = disguise(set_item, assign)  # type: ignore[method-assign]
    os.environ[_VISIBLE] = os.environ.get(_VISIBLE, ",".join(own))


def _within(own: list[str], wanted: str) -> str:
    """As many of the trial's own GPUs as were asked for."""
    names = [name.strip() for name in wanted.split(",") if name.strip()]
    if set(names) <= set(own) or wanted.startswith("-"):
        return wanted
    if len(names) == 1 and names[0].isdecimal():  # It may be a rank's number.
        return own[int(names[0]) % len(own)]
    return ",".join(own[: len(names)])


def _move_ports(distributed: Any, scratch: str) -> None:
    """Ranks meet at a `TCPStore` under every launcher, be the port a default, a flag or in the script."""
    store = getattr(distributed, "TCPStore", None)
    if store is None:  # This torch was built without it.
        return
    construct = store.__init__

    def init(self: Any, *args: Any, **keys: Any) -> None:
        if len(args) > 1:
            args = (args[0], _own_port(args[1], scratch), *args[2:])
        elif "port" in keys:
            keys["port"] = _own_port(keys["port"], scratch)
        construct(self, *args, **keys)
        # Others may be told this port, which is the right one already.
        _agree(self.port, self.port, scratch)

    store.__init__ = disguise(init, construct)


def _own_port(asked: int, scratch: str) -> int:
    import socket

    if asked == 0:  # The system is to choose.
        return 0
    with socket.socket() as spare:
        spare.bind(("", 0))
        return _agree(asked, spare.getsockname()[1], scratch)


def _agree(asked: int, offer: int, scratch: str) -> int:
    """The first offer that any process of the trial has made for this port. A link is made in one step."""
    link = os.path.join(scratch, f"port-{asked}")
    try:
        os.symlink(str(offer), link)
    except FileExistsError:
        return int(os.readlink(link))
    return offer
