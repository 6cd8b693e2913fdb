"""Reads a script's source, without running it, to find the libraries that may be imported ahead of it.

It follows the script in the order that it would run, into the user's own modules and functions. A library
may be imported early only if nothing before its import could have changed how it loads.
"""

from __future__ import annotations

import ast
import os
import re
import sys
import sysconfig
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name

from .command import CannotFork, Command

# Slow to import, and known to start nothing that a fork would lose.
_HEAVY = {
    *("torch", "torchvision", "torchaudio", "torchmetrics", "torch_geometric", "timm"),
    *("lightning", "pytorch_lightning", "transformers", "accelerate", "diffusers", "peft", "datasets"),
    *("numpy", "scipy", "pandas", "sklearn"),
}
# Libraries that patch others as they load, or load settings.
_MUST_COME_FIRST = {"unsloth", "comet_ml", "isaacgym", "gevent", "eventlet", "autoroot", "mpi4py"}
# Libraries that scripts often set up first, and that have no bearing on how others load.
_HARMLESS = {"matplotlib", "loguru", "rich", "tqdm", "click", "typer", "typing_extensions"}
_SETTINGS = ("environ", "environb", "sys.path", "sys.meta_path", "sys.modules")
_CHANGING_METHODS = {"update", "setdefault", "pop", "clear", "insert", "append", "extend", "remove"}
_CHANGING_CALLS = {"putenv", "unsetenv", "load_dotenv", "addsitedir", "sched_setaffinity", "execv", "execve"}
# Past this much of the user's source, reading on would cost more time than it could save.
_MOST_SOURCE_BYTES = 600_000
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _Enough(Exception):
    """Nothing after this point may be imported early."""


def libraries(command: Command) -> list[tuple[str, list[str]]]:
    """The modules to import, in order, each with the names that the script takes from it."""
    reader = _Reader(command.search_path + sys.path)
    reason = "the script does not import torch"
    try:
        reader.start(command)
    except _Enough as stop:
        reason = f"{stop} before torch is imported"
    if not reader.has_torch:
        raise CannotFork(reason)
    # Optimizers import the compiler on first use, and that takes as long as torch itself.
    return [*reader.found, ("torch._dynamo", [])] if reader.compiler_untouched else reader.found


class _Reader:
    def __init__(self, path: list[str]) -> None:
        self.found: list[tuple[str, list[str]]] = []
        self.has_torch = False
        self.compiler_untouched = True
        self._path = path
        self._own_package = ""
        self._read: set[str] = set()
        self._bytes = 0
        self._functions: dict[str, list[tuple[ast.AST, str, str]]] = {}
        self._foreign: set[str] = set()

    def start(self, command: Command) -> None:
        if not command.is_module:
            self._file(command.target, "")
            return
        self._own_package = command.target.partition(".")[0]
        if self._own_package in _HEAVY:
            raise CannotFork(f"{command.target} starts the script in a process of its own")
        self._import(command.target, ["__main__"])

    def _file(self, path: str, package: str) -> None:
        if path in self._read:
            return
        self._read.add(path)
        try:
            with open(path, "rb") as file, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                source = file.read()
                tree = ast.parse(source, path)
        except (OSError, SyntaxError, ValueError) as error:
            raise _Enough(f"{path} cannot be read ({error})") from error
        self._bytes += len(source)
        if self._bytes > _MOST_SOURCE_BYTES and self.has_torch:
            raise _Enough
        self._visit(tree, path, package)

    def _visit(self, node: ast.AST, path: str, package: str) -> None:
        if isinstance(node, _FUNCTIONS):
            body = ast.Module(node.body, [])
            self._functions.setdefault(node.name, []).append((body, path, package))
            return
        if isinstance(node, ast.Import):
            for alias in node.names:
                if self._import(alias.name, []):
                    self._foreign.add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            if node.level > package.count(".") + bool(package):
                return
            module = resolve_name("." * node.level + (node.module or ""), package)
            if self._import(module, [alias.name for alias in node.names if alias.name != "*"]):
                self._foreign.update(alias.asname or alias.name for alias in node.names)
        elif _changes_settings(node):
            statement = ast.unparse(node)
            self.compiler_untouched = _spares_the_compiler(statement)
            raise _Enough(f"{os.path.basename(path)} changes its environment ({statement[:60]})")
        elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
            for child in ast.iter_child_nodes(node):
                self._visit(child, path, package)
            if isinstance(node, ast.Call):
                self._call(node, path)

    def _call(self, call: ast.Call, path: str) -> None:
        dotted = _dotted(call.func).split(".")
        if dotted[0] in self._foreign and not self.has_torch:
            raise _Enough(f"{os.path.basename(path)} calls {'.'.join(dotted)}")
        for body, its_path, its_package in self._functions.pop(dotted[-1], []):
            self._visit(body, its_path, its_package)

    def _import(self, module: str, names: list[str]) -> bool:
        """Follows an import. Says whether it is of an installed library whose effects are unknown."""
        top = module.partition(".")[0]
        spec = None if top in sys.builtin_module_names else PathFinder.find_spec(top, self._path)
        if spec is None:
            spec = _from_other_finders(top)
        if spec is None or _is_standard(spec):
            return False
        if top == self._own_package or not _is_installed(spec):
            self._own_module(spec, module.split(".")[1:], names)
            return False
        if top in _MUST_COME_FIRST:
            raise _Enough(f"{top} is imported")
        if top in _HEAVY:
            if (module, names) not in self.found:
                self.found.append((module, names))
            self.has_torch |= top not in ("numpy", "scipy", "pandas", "sklearn", "datasets")
        return top not in _HEAVY | _HARMLESS

    def _own_module(self, spec: ModuleSpec, below: list[str], names: list[str]) -> None:
        folders = spec.submodule_search_locations
        if spec.origin and spec.origin.endswith(".py"):
            self._file(spec.origin, spec.parent or "")
        for name in below[:1] or names:
            # Found by its last name alone: a dotted one would need its package to have been imported.
            child = PathFinder.find_spec(name, _folders(spec)) if folders is not None else None
            if child is not None:
                named = ModuleSpec(f"{spec.name}.{name}", None, origin=child.origin)
                if child.submodule_search_locations is not None:
                    named.submodule_search_locations = _folders(child)
                self._own_module(named, below[1:], names if below else [])


def _folders(spec: ModuleSpec) -> list[str]:
    # A namespace package's list would search `sys.path` again if it were iterated.
    folders = spec.submodule_search_locations
    return list(getattr(folders, "_path", folders) or [])


def _from_other_finders(name: str) -> ModuleSpec | None:
    """Finds built-in modules, and packages that were installed as editable."""
    for finder in sys.meta_path:
        if getattr(finder, "__module__", "") != "orchestrate_probe.hooks" and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, None)
            if spec is not None:
                return spec
    return None


def _location(spec: ModuleSpec) -> str:
    return spec.origin or next(iter(_folders(spec)), "")


def _is_installed(spec: ModuleSpec) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(_location(spec).split(os.sep)) or (
        spec.name in _HEAVY and any(name.startswith(f"{spec.name}-") for name in _neighbours(spec))
    )


def _neighbours(spec: ModuleSpec) -> list[str]:
    """The install records beside a package, as `pip install --target` leaves them."""
    folder = os.path.dirname(os.path.dirname(_location(spec)))
    return [name for name in os.listdir(folder) if name.endswith(".dist-info")] if spec.origin else []


def _is_standard(spec: ModuleSpec) -> bool:
    in_library = _location(spec).startswith(sysconfig.get_path("stdlib") + os.sep)
    return spec.origin in ("built-in", "frozen") or (in_library and not _is_installed(spec))


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _changes_settings(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        owner, _, method = _dotted(node.func).rpartition(".")
        return method in _CHANGING_CALLS or (method in _CHANGING_METHODS and _is_setting(owner))
    if isinstance(node, (ast.Subscript, ast.Attribute)) and not isinstance(node.ctx, ast.Load):
        return _is_setting(_dotted(node.value if isinstance(node, ast.Subscript) else node))
    return False


def _is_setting(dotted: str) -> bool:
    return dotted == "path" or dotted.endswith(_SETTINGS)


def _spares_the_compiler(statement: str) -> bool:
    """Whether a change plainly sets no variable that `torch._dynamo` reads as it loads."""
    return statement.startswith("sys.path") or bool(
        re.search(r"""[\[(]['"](?!TORCH|PYTORCH_(?!CUDA_ALLOC)|TRITON|TMP|AOT)\w+['"]""", statement)
    )
