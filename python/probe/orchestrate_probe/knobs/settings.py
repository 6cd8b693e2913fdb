"""A number or a switch that the user can change, with the means to change it."""

from __future__ import annotations

import os
import re
import sysconfig
import zlib
from enum import IntEnum
from typing import Any, NamedTuple

# As a command or a config file writes a value.
VALUE = r"(?P<value>\d+|[Tt]rue|[Ff]alse)(?![\w./-])"
_LIBRARIES = re.compile(r"/(site|dist)-packages/|/orchestrate_probe/")


class Medium(IntEnum):
    """Where a setting stands. As a rule, an earlier one overrides the later ones."""

    COMMAND = 0
    VARIABLE = 1
    WRAPPER = 2
    OVERRIDE = 3
    CONFIG = 4
    FLAG = 5
    SOURCE = 6


class Setting(NamedTuple):
    name: str
    # What the script's code may call it, each as `key_of` gives it.
    keys: frozenset[str]
    value: int | bool
    medium: Medium
    # These two are as `crates/protocol/src/knobs.rs` gives them.
    place: dict[str, Any]
    spelling: dict[str, str]


def key_of(name: str) -> str:
    """`batch_size` for `--data.batch-size`."""
    return name.rpartition(".")[2].lstrip("-+_").replace("-", "_").lower()


def parse(text: str) -> tuple[int | bool, dict[str, str]]:
    """The value that matched `VALUE`, and how to write another in its place."""
    if text.isdigit():
        return int(text), {"before": ""}
    off, on = ("false", "true") if text.islower() else ("False", "True")
    return text == on, {"off": off, "on": on}


def spelling_after(before: str, value: int | bool) -> dict[str, str]:
    if isinstance(value, bool):
        return {"off": f"{before}False", "on": f"{before}True"}
    return {"before": before}


def is_users(path: str) -> bool:
    """Whether the file is one that the user would edit."""
    in_library = _LIBRARIES.search(path) or path.startswith(sysconfig.get_path("stdlib") + "/")
    return not in_library and os.path.isfile(path)


def read_lines(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        return file.read().split(b"\n")


def in_file(path: str, number: int, line: bytes, span: tuple[int, int], is_config: bool) -> dict[str, Any]:
    return {
        "kind": "file",
        "path": os.path.realpath(path),
        "line": number,
        "start": span[0],
        "end": span[1],
        "checksum": zlib.crc32(line),
        "is_config": is_config,
    }
