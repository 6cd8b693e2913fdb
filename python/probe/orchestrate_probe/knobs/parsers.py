"""Learns the options that the script's parser takes, and their values, whether or not they were passed."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from .. import hooks
from .settings import Medium, Setting, key_of, spelling_after


class Option(NamedTuple):
    # What the script calls it.
    name: str
    # Empty for a positional argument.
    flags: tuple[str, ...]
    value: Any
    takes_value: bool = True


class Parsers:
    """Knows argparse and all that is built on it, such as jsonargparse, and click, typer, fire and Hydra."""

    def __init__(self) -> None:
        self.options: dict[str, Option] = {}
        self._hydra: Any = None
        hooks.when_imported("argparse", self._watch_argparse)

    def _watch_argparse(self, argparse: Any) -> None:
        parse = argparse.ArgumentParser._parse_known_args

        def note(parser: Any, parsed: Any) -> None:
            for action in parser._actions:
                value = getattr(parsed, action.dest, action.default)
                self._add(Option(action.dest, tuple(action.option_strings), value, action.nargs != 0))

        @functools.wraps(parse)
        def _parse(parser: Any, *args: Any, **kwargs: Any) -> Any:
            result = parse(parser, *args, **kwargs)
            # This runs before torch is loaded, and with it the probe's usual shield.
            with contextlib.suppress(Exception):
                note(parser, result[0])
            return result

        argparse.ArgumentParser._parse_known_args = _parse

    def note_callers(self) -> None:
        """The other parsers call the script's main function, so they are among its callers."""
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            package, function = str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name
            if package in ("click", "typer") and function == "invoke" and "ctx" in frame.f_locals:
                self._note_click(frame.f_locals["ctx"])
            elif package == "fire" and function == "_CallAndUpdateTrace":
                self._note_fire(frame.f_locals["fn"])
            elif package == "hydra" and function == "run_job":
                self._hydra = frame.f_locals["task_cfg"]
            frame = frame.f_back

    def _note_click(self, context: Any) -> None:
        for it in getattr(getattr(context, "command", None), "params", ()):
            flags = tuple(flag for flag in it.opts if flag.startswith("-"))
            self._add(Option(it.name, flags, context.params.get(it.name), not getattr(it, "is_flag", False)))

    def _note_fire(self, function: Any) -> None:
        # Only here, as it is slow to import and every interpreter of the trial loads this module.
        from inspect import signature

        for name, parameter in signature(function).parameters.items():
            self._add(Option(name, (f"--{name}",), parameter.default))

    def _add(self, option: Option) -> None:
        # Of `--x` and `--no-x`, the first.
        known = self.options.setdefault(option.name, option)
        self.options[option.name] = known._replace(value=option.value)

    def settings(self, taken: Mapping[str, int]) -> Iterator[Setting]:
        """Those that further words on the command would set. `taken` has what a framework made of a None."""
        for name, flags, parsed, takes_value in self.options.values():
            value = taken.get(name) if parsed is None else parsed
            if not flags or not isinstance(value, int) or (value and not takes_value):
                continue
            flag = next((flag for flag in flags if flag.startswith("--")), flags[0])
            spelling = spelling_after(f"{flag} ", value) if takes_value else {"off": "", "on": flag}
            yield Setting(flag, frozenset({key_of(name)}), value, Medium.FLAG, {"kind": "end"}, spelling)
        if self._hydra is not None:
            for key, value in _leaves(sys.modules["omegaconf"].OmegaConf.to_container(self._hydra)):
                spelling = spelling_after(f"{key}=", value)
                yield Setting(
                    key, frozenset({key_of(key)}), value, Medium.OVERRIDE, {"kind": "end"}, spelling
                )


def _leaves(tree: Mapping[Any, Any], path: str = "") -> Iterator[tuple[str, int]]:
    """An interpolation is left out, as the key that it names is the one to change."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{path}{key}.")
        elif isinstance(value, int):
            yield f"{path}{key}", value
