"""Replaces functions and classes so that the code around them does not notice."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Function = Callable[..., Any]


def disguise(wrapper: Any, original: Any) -> Any:
    """Does the work of `functools.wraps`, whose import would slow every interpreter's start."""
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        if hasattr(original, name):
            setattr(wrapper, name, getattr(original, name))
    wrapper.__wrapped__ = original
    return wrapper


def like_builtin(wrapper: Function, original: Function, module: str) -> Any:
    """Returns a callable that, like a builtin, does not bind to `self` when a class holds it."""

    class Builtin:
        __call__ = staticmethod(wrapper)

        def __reduce__(self) -> str:
            return original.__name__

    builtin = disguise(Builtin(), original)
    builtin.__module__ = module
    return builtin


def like_class(construct: Function, original: type) -> Any:
    """Returns a stand-in for a native class that cannot be subclassed. It builds instances of that class."""

    class StandIn(type):
        def __call__(cls, *args: Any, **keys: Any) -> Any:
            return construct(*args, **keys)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    return StandIn(original.__name__, (), {"__module__": original.__module__})


def rebind(replacements: dict[int, Any], modules: Iterable[str]) -> None:
    """Updates the names that `from x import y` has already bound. Originals are keyed by their `id`."""
    for module in modules:
        names = getattr(sys.modules.get(module), "__dict__", {})
        for name, value in list(names.items()):
            if id(value) in replacements:
                names[name] = replacements[id(value)]


def loaded_modules(package: str) -> list[str]:
    return [name for name in list(sys.modules) if name == package or name.startswith(package + ".")]
