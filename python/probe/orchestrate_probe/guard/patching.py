"""Replaces functions and classes so that the code around them does not notice."""

from __future__ import annotations

import sys

from ..events import emit
from ..hooks import when_imported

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


def wrap_when_imported(module_name: str, wraps: dict[str, Callable[[Any], Any]]) -> None:
    """Wraps a library's functions, given by their dotted names, under every name that it has for them."""

    def patch(module: Any) -> None:
        replacements, homes = {}, set()
        for dotted, wrap in wraps.items():
            *owners, name = dotted.split(".")
            owner = module
            for part in owners:
                owner = getattr(owner, part, None)
            if (original := getattr(owner, name, None)) is None:
                continue  # This version of the library has no such function.
            wrapper = wrap(original)
            static = isinstance(vars(owner).get(name), staticmethod)
            try:
                setattr(owner, name, staticmethod(wrapper) if static else wrapper)
            except TypeError:
                emit("warning", message=f"files that {module_name}.{dotted} opens are not protected")
                continue
            if not isinstance(owner, type):
                replacements[id(original)] = wrapper
                homes.add(getattr(original, "__module__", None) or "")
        package = module_name.partition(".")[0]
        # torch has too many modules to search.
        rebind(replacements, homes if package == "torch" else loaded_modules(package))

    when_imported(module_name, patch)
