"""One of the user's Python files, and where its names get their values."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, Union

from .settings import in_file, is_users, key_of, read_lines

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Parsing all of a large project would take seconds.
_MOST_MENTIONING, _MOST_BYTES = 12, 600_000
_searched: dict[str, int] = {}


class Source:
    def __init__(self, path: str) -> None:
        self.path = path
        self._lines = read_lines(path)
        self._tree = ast.parse(b"\n".join(self._lines))
        self.nodes = list(ast.walk(self._tree))
        self._parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """What the node stands in, innermost first."""
        while node in self._parents:
            yield (node := self._parents[node])

    def calls_at(self, line: int) -> list[ast.Call]:
        """Outermost first."""
        return [call for call in self.calls if call.lineno <= line <= (call.end_lineno or 0)]

    def assigned(self, scope: ast.AST, name: str) -> list[ast.expr]:
        """What a function or the module gives to one of its own variables."""
        return [
            value
            for node in ast.walk(scope)
            for target, value in _assignments(node)
            if isinstance(target, ast.Name) and target.id == name and self._scope(node) is scope
        ]

    def _scope(self, node: ast.AST) -> ast.AST:
        return next(it for it in self.around(node) if isinstance(it, (*FUNCTIONS, ast.ClassDef, ast.Module)))

    @functools.cached_property
    def fields(self) -> dict[str, list[tuple[str, ast.expr]]]:
        """By key, all that could end up in an attribute or an entry, each with its name as written."""
        fields: dict[str, list[tuple[str, ast.expr]]] = {}
        for node in self.nodes:
            for name, value in self._fields_of(node):
                fields.setdefault(key_of(name), []).append((name, value))
        return fields

    def _fields_of(self, node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
        for target, value in _assignments(node):
            if not isinstance(target, ast.Name) or not isinstance(self._scope(node), FUNCTIONS):
                yield last_name(target), value
        if isinstance(node, ast.Dict):
            yield from ((text_of(key), value) for key, value in zip(node.keys, node.values))
        elif isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield from defaults(node).items()
        elif isinstance(node, ast.Call) and not last_name(node.func).endswith("Loader"):
            # An option's definition, as in `add_argument("-b", "--batch", default=8)`.
            flags = [text for text in map(text_of, node.args) if text]
            for keyword in node.keywords:
                names = flags if keyword.arg == "default" else [keyword.arg or ""]
                yield from ((name, keyword.value) for name in names)
            if last_name(node.func).startswith("DEFINE_") and flags and node.args[1:]:
                yield flags[0], node.args[1]

    def named(self, like: re.Pattern[str]) -> list[tuple[str, ast.expr]]:
        """What is given to variables and fields of such a name."""
        assigned = [(last_name(target), value) for node in self.nodes for target, value in _assignments(node)]
        fields = [field for same_key in self.fields.values() for field in same_key]
        return [(name, value) for name, value in assigned + fields if like.search(key_of(name))]

    def place(self, line: int, start: int, end: int) -> dict[str, Any]:
        return in_file(self.path, line, self._lines[line - 1], (start, end), is_config=False)


@functools.cache
def of(path: str) -> Source | None:
    """None unless it is the user's."""
    try:
        return Source(path) if is_users(path) else None
    except SyntaxError:
        return None


def mentioning(name: str) -> list[Source]:
    """The user's loaded modules in which the name stands. The script and the shortest paths come first."""
    paths = [path for path, text in _loaded().items() if name.lower().encode() in text]
    for path in paths[:_MOST_MENTIONING]:
        if sum(_searched.values()) < _MOST_BYTES:
            _searched[path] = len(_loaded()[path])
    return [source for path in paths if path in _searched and (source := of(path))]


@functools.cache
def _loaded() -> dict[str, bytes]:
    # A lazy module would import something if it were asked for an attribute.
    modules = [sys.modules["__main__"], *(it for it in sys.modules.values() if isinstance(it, type(sys)))]
    files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
    paths = [os.path.abspath(it) for it in files if isinstance(it, str) and it.endswith(".py")]
    paths[1:] = sorted(paths[1:], key=len)
    return {
        path: b"\n".join(read_lines(path)).lower().replace(b"-", b"_") for path in filter(is_users, paths)
    }


def last_name(node: ast.AST) -> str:
    """`c` for `c`, `a.b.c` and `a["c"]`."""
    if isinstance(node, ast.Subscript):
        return text_of(node.slice)
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def defaults(function: Function) -> dict[str, ast.expr]:
    arguments = function.args
    positional = zip(reversed([*arguments.posonlyargs, *arguments.args]), reversed(arguments.defaults))
    pairs = [*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults)]
    return {parameter.arg: value for parameter, value in pairs if value is not None}


def passed(call: ast.Call, parameter: str, position: int | None) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == parameter:
            return keyword.value
    is_plain = not any(isinstance(it, ast.Starred) for it in call.args)
    if is_plain and position is not None and 0 <= position < len(call.args):
        return call.args[position]
    return None


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value is not None:
        yield node.target, node.value
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts)
            else:
                yield target, node.value
