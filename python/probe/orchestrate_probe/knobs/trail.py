"""Follows a value back from the call that took it, through the user's code, to keys and literals.

It follows the calls that really ran where it can, and goes by names beyond them. It may find too much: a
candidate must also hold a number that fits, and is then proved by a trial.
"""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from . import source as sources
from .origins import Frame, Origin
from .settings import Medium, Setting, key_of, spelling_after
from .source import FUNCTIONS, Function, Source, last_name, text_of

_MOST_STEPS, _MOST_NODES = 8, 2000
_NOT_CONSTANT = (ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.JoinedStr, ast.Compare)


class Way(NamedTuple):
    """How the trail came to a point."""

    # What the code last called the value.
    name: str
    steps: int = 0
    is_scaled: bool = False

    def on(self, name: str) -> Way:
        return Way(name or self.name, self.steps + 1, self.is_scaled)


class Trail:
    def __init__(self, like: re.Pattern[str]) -> None:
        """`like` matches the names that the value usually has."""
        # The names under which the value may have come from outside the code.
        self.keys: dict[str, Way] = {}
        # The objects that hold those, as `data` does in `config.data.batch_size`.
        self.holders: set[str] = set()
        # One with no way has only the right name.
        self.literals: list[tuple[Setting, Way | None]] = []
        # The argument itself, to be written anew or added, if nothing behind it will do.
        self.last_resorts: list[Setting] = []
        self._like = like
        self._stack: list[Frame] = []
        self._open: deque[tuple[Source, ast.AST, Way]] = deque()
        self._seen: set[ast.AST] = set()

    def from_origin(self, origin: Origin) -> None:
        self._stack = origin.stack
        self._from_callers(0, origin.parameter, origin.position, Way(origin.parameter))
        frame = next((it for it in origin.stack if sources.of(it.path)), None)
        if frame and (source := sources.of(frame.path)):
            for call in source.calls_at(frame.line):
                if re.search(origin.constructor, last_name(call.func)):
                    self._at_constructor(source, call, origin)
        self._follow()

    def from_names(self, stack: list[Frame], word: str) -> None:
        """With no call to start from, takes what the code calls by a name like the value's.

        The running code comes first. The setting may as well stand in a module of its own.
        """
        running = filter(None, (sources.of(frame.path) for frame in stack))
        for source in dict.fromkeys([*running, *sources.mentioning(word)]):
            for name, value in source.named(self._like):
                if isinstance(value, ast.Constant) and isinstance(value.value, int):
                    self.literals.append((_literal(source, value, name), None))

    def from_conditions(self, stack: list[Frame]) -> None:
        """Follows the `n` of each `if i % n == 0` that the running calls stand under."""
        self._stack = stack
        for frame in stack:
            if (source := sources.of(frame.path)) and (calls := source.calls_at(frame.line)):
                for condition in source.around(calls[0]):
                    if isinstance(condition, ast.If):
                        self._open.extend(
                            (source, it, Way("accumulation")) for it in _periods(condition.test)
                        )
        self._follow()

    def _at_constructor(self, source: Source, call: ast.Call, origin: Origin) -> None:
        argument = sources.passed(call, origin.parameter, origin.position)
        if argument is not None:
            # Where a framework has wrapped the constructor, only this finds a positional argument.
            self._open.append((source, argument, Way(origin.parameter)))
        if argument is None or (isinstance(argument, ast.Constant) and argument.value is None):
            others = [it for name in origin.alternatives if (it := sources.passed(call, name, None))]
            self._open.extend((source, other, Way(origin.parameter)) for other in others)
            if others or argument:
                return
            arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
            last = max(arguments, key=_end, default=None)
            line, end = _end(last or call)
            place = source.place(line, *[end if last else end - 1] * 2)
            before = f"{', ' if last else ''}{origin.parameter}="
        elif argument.lineno == argument.end_lineno:
            place, before = source.place(argument.lineno, argument.col_offset, _end(argument)[1]), ""
        else:
            return
        spelling = spelling_after(before, origin.value)
        keys = frozenset({origin.parameter})
        self.last_resorts.append(
            Setting(origin.parameter, keys, origin.value, Medium.SOURCE, place, spelling)
        )

    def _from_callers(self, level: int, parameter: str, position: int | None, way: Way) -> bool:
        """Follows what the running calls, from `level` up, gave for a parameter. Says if one shows that."""
        is_direct = True
        for frame in self._stack[level:]:
            source = sources.of(frame.path)
            calls = source.calls_at(frame.line) if source else []
            named = [call for call in calls if last_name(call.func) == frame.callee]
            for call in named or calls:
                at = position if is_direct and (named or len(calls) == 1) else None
                given = [(parameter, sources.passed(call, parameter, at))]
                if not is_direct:
                    # A library that passes it on may have another name for it.
                    given += [
                        (it.arg, it.value) for it in call.keywords if it.arg and self._like.search(it.arg)
                    ]
                for name, argument in given:
                    if source and argument:
                        self._open.append((source, argument, way.on(name)))
                        return True
            if is_direct and calls and not any(map(_unpacks, named or calls)):
                return False
            self._from_field(parameter, way)
            is_direct = False
        return False

    def _follow(self) -> None:
        while self._open and len(self._seen) < _MOST_NODES:
            source, node, way = self._open.popleft()
            if node not in self._seen and way.steps <= _MOST_STEPS:
                self._seen.add(node)
                self._open.extend((source, part, on) for part, on in self._parts(source, node, way))

    def _parts(self, source: Source, node: ast.AST, way: Way) -> list[tuple[ast.AST, Way]]:
        """Takes one step back from an expression, and returns its parts that the value may come from."""
        if isinstance(node, ast.Constant):
            if isinstance(node.value, int) or text_of(node).isdecimal():
                self.literals.append((_literal(source, node, way.name), way))
        elif isinstance(node, ast.Name):
            self._from_variable(source, node, way)
        elif isinstance(node, (ast.Attribute, ast.Subscript)):
            self._from_entry(node.value, last_name(node) or last_name(node.value), way)
        elif isinstance(node, ast.Call):
            callee, arguments = last_name(node.func), [*node.args, *(it.value for it in node.keywords)]
            if callee.startswith("get") and (key := next(filter(None, map(text_of, node.args)), "")):
                self._from_entry(node.func, key, way)
                way = way.on(key)
            return [(it, way.on(callee) if callee[:1].isupper() else way) for it in arguments]
        elif isinstance(node, ast.IfExp):
            return [(node.body, way), (node.orelse, way)]
        elif not isinstance(node, _NOT_CONSTANT):
            scales = isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Mult, ast.Div, ast.FloorDiv))
            return [
                (it, way._replace(is_scaled=way.is_scaled or scales)) for it in ast.iter_child_nodes(node)
            ]
        return []

    def _from_entry(self, holder: ast.expr, name: str, way: Way) -> None:
        holders = {last_name(it) for it in ast.walk(holder)}
        self.holders.update(holders)
        if holders.isdisjoint({"environ", "getenv"}):
            self._from_field(name, way)
        else:
            self.keys.setdefault(f"${name}", way)

    def _from_field(self, name: str, way: Way) -> None:
        key = key_of(name)
        if key and key not in self.keys:
            self.keys[key] = way
            for source in sources.mentioning(key):
                self._open.extend(
                    (source, value, way.on(as_written)) for as_written, value in source.fields.get(key, [])
                )

    def _from_variable(self, source: Source, node: ast.Name, way: Way) -> None:
        for scope in source.around(node):
            if not isinstance(scope, (*FUNCTIONS, ast.Module)):
                continue
            values = source.assigned(scope, node.id)
            self._open.extend((source, value, way.on(node.id)) for value in values)
            if isinstance(scope, FUNCTIONS) and node.id in _parameters(scope):
                return self._from_parameter(source, scope, node.id, way)
            if values:
                return None
        # It was imported.
        return self._from_field(node.id, way)

    def _from_parameter(self, source: Source, function: Function, name: str, way: Way) -> None:
        position = _parameters(function).index(name)
        callee, owner = function.name, next(source.around(function))
        if isinstance(owner, ast.ClassDef):
            position, callee = position - 1, owner.name if callee == "__init__" else callee
        lines = range(function.lineno, _end(function)[0] + 1)
        levels = [at for at, it in enumerate(self._stack) if it.path == source.path and it.line in lines]
        if levels:
            is_given = self._from_callers(levels[0] + 1, name, position, way)
        else:
            given = [
                (other, argument, way.on(name))
                for other in sources.mentioning(callee)
                for call in other.calls
                if last_name(call.func) == callee and (argument := sources.passed(call, name, position))
            ]
            self._open.extend(given)
            if not (is_given := bool(given)):
                self._from_field(name, way)
        if not is_given and (default := sources.defaults(function).get(name)):
            self._open.append((source, default, way.on(name)))


def _literal(source: Source, node: ast.Constant, name: str) -> Setting:
    value, quote = (int(text_of(node)), 1) if text_of(node) else (node.value, 0)
    assert isinstance(value, int)
    place = source.place(node.lineno, node.col_offset + quote, _end(node)[1] - quote)
    return Setting(name, frozenset({key_of(name)}), value, Medium.SOURCE, place, spelling_after("", value))


def _periods(test: ast.expr) -> Iterator[ast.expr]:
    """A period that is compared with another number than 0 cannot be changed alone."""
    for node in ast.walk(test):
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.BinOp):
            remainder = node.comparators[0]
            if isinstance(node.left.op, ast.Mod) and not (
                isinstance(remainder, ast.Constant) and remainder.value
            ):
                yield node.left.right


def _parameters(function: Function) -> list[str]:
    arguments = function.args
    return [it.arg for it in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]


def _unpacks(call: ast.Call) -> bool:
    return any(it.arg is None for it in call.keywords) or any(isinstance(it, ast.Starred) for it in call.args)


def _end(node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
