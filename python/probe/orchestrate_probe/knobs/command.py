"""Lists the settings in the job's command, in the shell scripts that it names, and in the environment."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator

from .parsers import Option
from .settings import VALUE, Medium, Setting, in_file, is_users, key_of, parse, read_lines

# `--name 8`, `--name=8`, `name=8`, `-b8`, `${name:-8}`, and `train.py 8`.
_PAIR = re.compile(
    rf"""(?<![\w.+-])(?P<name>-[a-zA-Z](?=\d)|[+-]*[a-zA-Z_][\w.-]*(?=[=\s:]))(?:=|\s+|:-)?["']?{VALUE}""".encode()
)


def settings(command: list[str], folder: str, options: Collection[Option]) -> Iterator[Setting]:
    """Later ones first, since the last of a repeated flag counts."""
    found = [*_in_scripts(command, folder, options), *_in_words(command, options)]
    yield from reversed(found)
    for name, text in os.environ.items():
        if text.isdecimal() and not name.startswith("ORCHESTRATE_"):
            place = {"kind": "variable"}
            yield Setting(name, frozenset({f"${name}"}), int(text), Medium.VARIABLE, place, {"before": ""})


def passes_words_on(command: list[str]) -> bool:
    """Whether the command ends as the script's own does, so that further words would reach the script."""
    last = getattr(sys, "orig_argv", sys.argv)[-1]
    return "{" in command[-1] or os.path.basename(command[-1]) == os.path.basename(last)


def _in_words(command: list[str], options: Collection[Option]) -> Iterator[Setting]:
    words = [os.fsencode(word) for word in command]
    switches = {flag: it for it in options if not it.takes_value and it.value is True for flag in it.flags}
    for index, word in enumerate(words):
        if switch := switches.get(flag := command[index]):
            place = {"kind": "word", "index": index, "start": 0, "end": len(word)}
            keys = frozenset({key_of(switch.name)})
            yield Setting(flag, keys, True, Medium.COMMAND, place, {"off": "", "on": flag})
        if word.isdigit() and not command[index - 1].startswith("-"):
            name = key_of(command[index - 1])
            keys = frozenset({"argv", name, *(key_of(it.name) for it in options if not it.flags)})
            place = {"kind": "word", "index": index, "start": 0, "end": len(word)}
            positional = (it.name for it in options if not it.flags and it.value == int(word))
            name = next(positional, f"the argument after {command[index - 1]}")
            yield Setting(name, keys, int(word), Medium.COMMAND, place, {"before": ""})
            continue
        # A value that is a word of its own has its name in the word before.
        before = words[index - 1] + b" " if index and re.fullmatch(VALUE.encode(), word) else b""
        for pair in _PAIR.finditer(before + word):
            start, end = (at - len(before) for at in pair.span("value"))
            if start >= 0:
                place = {"kind": "word", "index": index, "start": start, "end": end}
                yield _setting(pair, Medium.COMMAND, place, options)


def _in_scripts(command: list[str], folder: str, options: Collection[Option]) -> Iterator[Setting]:
    for word in command:
        path = os.path.join(folder, word)
        if not word.endswith((".sh", ".bash", ".sbatch", ".slurm")) or not is_users(path):
            continue
        for number, line in enumerate(read_lines(path), 1):
            for pair in _PAIR.finditer(re.split(rb"(?:^|\s)#", line)[0]):
                place = in_file(path, number, line, pair.span("value"), is_config=False)
                yield _setting(pair, Medium.WRAPPER, place, options)


def _setting(
    pair: re.Match[bytes], medium: Medium, place: dict[str, object], options: Collection[Option]
) -> Setting:
    name = pair["name"].decode()
    keys = {key_of(name), f"${name}", *(key_of(it.name) for it in options if name in it.flags)}
    value, spelling = parse(pair["value"].decode())
    return Setting(name.lstrip("+"), frozenset(keys), value, medium, place, spelling)
