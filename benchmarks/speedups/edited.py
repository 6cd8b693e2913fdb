"""Types an answer into a script, as a user would: its `changes`, and the `edits` of its speed-ups."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any, NamedTuple


class Edit(NamedTuple):
    """As in the JSON of `tune --speedups`."""

    kind: str
    code: str
    of: str | None = None
    place: str | None = None


def edits_in(report: dict[str, Any]) -> list[Edit]:
    edits = []
    for change in report["changes"]:
        code = f"{change['name'].removeprefix('--')}={change['to']}"
        is_flag = change["where"] == "command"
        edits.append(Edit("flag", code) if is_flag else Edit("argument", code, place=change["where"]))
    recommended = [it for it in report["speedups"] if it["recommended"]]
    return edits + [Edit(**edit) for it in recommended for edit in it["edits"]]


def flags(edits: list[Edit]) -> list[str]:
    pairs = (it.code.replace('"', "").split("=", 1) for it in edits if it.kind == "flag")
    return [word for name, value in pairs for word in (f"--{name}", value)]


def variables(edits: list[Edit]) -> dict[str, str]:
    return dict(it.code.split("=", 1) for it in edits if it.kind == "variable")


def sources(edits: list[Edit], folder: Path, before_training: str) -> dict[Path, str]:
    """The new text of each file that changes. Lines go in above the statement at `before_training`."""
    trees: dict[Path, ast.Module] = {}
    for edit in edits:
        if edit.kind in ("flag", "variable"):
            continue
        name, _, line = (edit.place or before_training).rpartition(":")
        file = find(name, folder)
        tree = trees.setdefault(file, ast.parse(file.read_text()))
        {"line": add_line, "around_call": wrap_calls, "argument": set_argument}[edit.kind](
            tree, edit, int(line)
        )
    return {file: f"import torch\n{ast.unparse(tree)}\n" for file, tree in trees.items()}


def find(name: str, folder: Path) -> Path:
    """The place of a speed-up's edit has only the file's name."""
    (file,) = folder.rglob(name)
    return file


def blocks(tree: ast.Module) -> list[list[ast.stmt]]:
    return [node.body for node in ast.walk(tree) if hasattr(node, "body") and isinstance(node.body, list)]


def parse(code: str) -> list[ast.stmt]:
    """Added statements are at no line, so that places still mean the script's own."""
    return ast.increment_lineno(ast.parse(code), -(10**6)).body


def add_line(tree: ast.Module, edit: Edit, line: int) -> None:
    ((block, at),) = [
        (block, at) for block in blocks(tree) for at, it in enumerate(block) if it.lineno == line
    ]
    block[at:at] = parse(edit.code)


def wrap_calls(tree: ast.Module, edit: Edit, _line: int) -> None:
    calls = (f"{edit.of}(", f"{edit.of}.forward(")
    found = [
        (block, it)
        for block in blocks(tree)
        for it in block
        if isinstance(it, ast.Assign) and ast.unparse(it.value).startswith(calls)
    ]
    if not found:
        raise ValueError(f"no result of {edit.of} is assigned in {edit.place}")
    for block, statement in found:
        results = [it.id for it in ast.walk(statement.targets[0]) if isinstance(it, ast.Name)]
        lines = [f"{edit.code} {ast.unparse(statement)}", *(f"{it} = {it}.float()" for it in results)]
        at = block.index(statement)
        block[at : at + 1] = parse("\n".join(lines))


def set_argument(tree: ast.Module, edit: Edit, line: int) -> None:
    """Of the outermost call that covers the line, and has the name that the edit gives."""
    calls = (it for it in ast.walk(tree) if isinstance(it, ast.Call))
    calls = (it for it in calls if ast.unparse(it.func).endswith(edit.of or ""))
    call = next(it for it in calls if it.lineno <= line <= (it.end_lineno or 0))
    name, value = edit.code.split("=", 1)
    call.keywords = [it for it in call.keywords if it.arg != name]
    call.keywords.append(ast.keyword(name, ast.parse(value, mode="eval").body))
