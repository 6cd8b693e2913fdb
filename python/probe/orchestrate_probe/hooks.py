"""Calls back when a module has been imported, so that nothing is imported just to be patched."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would double the probe's start-up time.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}


def when_imported(module_name: str, callback: Callable[[ModuleType], object]) -> None:
    """Calls `callback(module)` once: now if the module is loaded, or else as soon as its code has run.

    That is before the importer sees it, so `from module import name` gets a patched name. An exception
    in the callback fails the import.
    """
    module = sys.modules.get(module_name)
    if module is None:
        _waiting.setdefault(module_name, []).append(callback)
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
    elif getattr(module.__spec__, "_initializing", False):
        _when_initialized(module.__spec__, lambda: callback(sys.modules[module_name]))
    else:
        callback(module)


def _when_initialized(spec: Any, callback: Callable[[], object]) -> None:
    """For a module that is still running, as when it imports torch. importlib clears a flag at its end."""
    plain = type(spec)

    def set_attribute(self: Any, name: str, value: object) -> None:
        is_end = name == "_initializing" and not value
        if is_end:
            self.__class__ = plain
        object.__setattr__(self, name, value)
        if is_end and self.name in sys.modules:
            callback()

    spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": set_attribute})


class _Finder:
    """Lets the other finders find an awaited module, and wraps the loader that they chose."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another wrapping finder may ask this one in turn.
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in list(sys.meta_path):
                find = getattr(finder, "find_spec", None)
                spec: ModuleSpec | None = find(name, path, target) if find else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


class _Loader:
    """Stands in for a module's loader until the module runs, and leaves no trace on it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in _waiting.pop(name, []):
            # A lazy package replaces itself in `sys.modules` while it runs.
            callback(sys.modules.get(name, module))


_FINDER = _Finder()
