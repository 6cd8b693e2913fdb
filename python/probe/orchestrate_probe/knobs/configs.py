"""Notes the config files that the script reads, and lists the settings in them.

No library gives the position of a value in all of YAML, JSON, TOML and INI, so they are read line by line.
"""

from __future__ import annotations

import builtins
import io
import os
import re
from collections.abc import Iterator
from typing import Any

from .settings import VALUE, Medium, Setting, in_file, is_users, key_of, parse, read_lines

_ENDINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin")
# A larger file, or one after so many, is data.
_MOST_BYTES, _MOST_FILES = 200_000, 100
_KEY = r"""["']?(?P<key>[a-zA-Z_][\w.-]*)["']?\s*[:=]"""
_PAIR = re.compile(rf"{_KEY}\s*(?:&\w+\s+)?{VALUE}".encode())
_PARENT = re.compile(rf"(?P<indent>[\s-]*){_KEY}".encode())
_SECTION = re.compile(rb"\[([\w.-]+)\]")


class Configs:
    def __init__(self) -> None:
        self._paths: list[str] = []
        open_file = io.open

        def _open(file: Any, *args: Any, **kwargs: Any) -> Any:
            path = str(file) if isinstance(file, (str, os.PathLike)) else ""
            if path.endswith(_ENDINGS) and len(self._paths) < _MOST_FILES and is_users(path):
                self._note(os.path.abspath(path), args[0] if args else kwargs.get("mode", "r"))
            return open_file(file, *args, **kwargs)

        self._plain, self._watching = open_file, _open
        builtins.open = io.open = _open

    def _note(self, path: str, mode: str) -> None:
        if "r" in mode and path not in self._paths:
            self._paths.append(path)

    def stop_watching(self) -> None:
        if io.open is self._watching:
            builtins.open = io.open = self._plain

    def settings(self) -> Iterator[Setting]:
        """The file that was read last comes first, as it overrides the others."""
        for path in self._paths[::-1]:
            if os.path.isfile(path) and os.path.getsize(path) < _MOST_BYTES:
                yield from _settings_in(path)


def _settings_in(path: str) -> Iterator[Setting]:
    # The keys that the line stands under, each with its indent.
    parents: list[tuple[int, bytes]] = []
    for number, line in enumerate(read_lines(path), 1):
        text = re.split(rb"(?:^|\s)[#;]", line)[0]
        if section := _SECTION.match(text):
            parents = [(-1, section[1])]
        if first := _PARENT.match(text):
            indent = len(first["indent"])
            parents = [*(parent for parent in parents if parent[0] < indent), (indent, first["key"])]
        for pair in _PAIR.finditer(text):
            above = parents[:-1] if first and first.start("key") == pair.start("key") else parents
            name = b".".join([*(key for _, key in above), pair["key"]]).decode()
            value, spelling = parse(pair["value"].decode())
            place = in_file(path, number, line, pair.span("value"), is_config=True)
            yield Setting(name, frozenset({key_of(name)}), value, Medium.CONFIG, place, spelling)
