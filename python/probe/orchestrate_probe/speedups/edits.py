"""What a user types to get a speed-up. The parent puts it into words."""

from __future__ import annotations

from typing import NamedTuple


class Edit(NamedTuple):
    kind: str
    code: str
    # What takes the argument, or the model that the line is about.
    of: str | None = None
    place: str | None = None


def line(code: str) -> Edit:
    """Runs once, before the training loop."""
    return Edit("line", code)


def around_call(code: str, model: str, place: str | None) -> Edit:
    return Edit("around_call", code, model, place)


def argument(code: str, of: str, place: str | None = None) -> Edit:
    """`code` is `name=value`."""
    return Edit("argument", code, of, place)


def flag(code: str, of: str) -> Edit:
    """The same, where the script reads the arguments of `of` from its command line."""
    return Edit("flag", code, of)


def variable(code: str) -> Edit:
    return Edit("variable", code)
