"""Hands the overlay's paths to libraries that open files in native code."""

from __future__ import annotations

import os
import posix

from ..patching import disguise, like_class, wrap_when_imported
from . import overlay
from .view import ANYTHING, lstat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..patching import Function
    from .overlay import Overlay

    # Takes the path and the call's arguments, and returns the path to use.
    Rule = Callable[[Overlay, str, tuple[Any, ...], dict[str, Any]], str]


def reads(files: Overlay, path: str, *_call: Any) -> str:
    try:
        if not files.may_have_changed(posix.stat(path)):
            return path
    except OSError:
        pass
    if not files.table[ANYTHING]:
        return path
    try:
        node = files.find_to_read(path)
    except OSError:
        return path
    # A deleted file has no place under files/, so the library reports it missing in its own way.
    return node.actual if node.stat is not None else files.files + node.path


def writes(files: Overlay, path: str, *_call: Any) -> str:
    return _writable(files, path, keep_content=False)


def updates(files: Overlay, path: str, *_call: Any) -> str:
    return _writable(files, path, keep_content=True)


def _writable(files: Overlay, path: str, keep_content: bool) -> str:
    try:
        return files.writable(files.find(path), keep_content)
    except OSError as failure:
        failure.filename = path
        raise


def fills_folder(files: Overlay, path: str, *_call: Any) -> str:
    """For a library that adds files to a folder."""
    os.makedirs(path, exist_ok=True)
    node = files.find(path)
    if files.is_exempt(node):
        return path
    files.flag(node)
    return files.make_own_folder(node)


def _logs(files: Overlay, path: str, *_call: Any) -> str:
    return files.scratch + "/remote-logs" if "://" in path else fills_folder(files, path)


def _by_mode(position: int) -> Rule:
    def rule(files: Overlay, path: str, args: tuple[Any, ...], keys: dict[str, Any]) -> str:
        mode = (args[position] if len(args) > position else keys.get("mode")) or "r"
        if mode in ("r", "rb"):
            return reads(files, path)
        return _writable(files, path, keep_content=mode not in ("w", "wb"))

    return rule


def _sqlite(files: Overlay, path: str, args: tuple[Any, ...], keys: dict[str, Any]) -> str:
    scheme, options = "", ""
    if path.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        address = urlsplit(path)
        scheme, path, options = "file:", unquote(address.path), address.query
    if path in ("", ":memory:") or "mode=memory" in options:
        return f"{scheme}{path}?{options}" if scheme else path
    if "mode=ro" in options or "immutable=1" in options or (_exists(path) and not os.access(path, os.W_OK)):
        path = reads(files, path)
    else:
        if _exists(path + "-wal"):
            updates(files, path + "-wal")
        path = updates(files, path)
    if not scheme:
        return path
    from urllib.parse import quote

    return f"file:{quote(path)}?{options}"


def _exists(path: str) -> bool:
    return lstat(path) is not None


def _lmdb(files: Overlay, path: str, args: tuple[Any, ...], keys: dict[str, Any]) -> str:
    if keys.get("readonly"):
        own = reads(files, path + "/data.mdb" if keys.get("subdir", True) else path)
        return os.path.dirname(own) if keys.get("subdir", True) else own
    if not keys.get("subdir", True):
        return updates(files, path)
    os.makedirs(path, exist_ok=True)
    return os.path.dirname(updates(files, path + "/data.mdb"))


def _rendezvous(files: Overlay, path: str, *_call: Any) -> str:
    return "file://" + updates(files, path[len("file://") :]) if path.startswith("file://") else path


# By module: the function, the position and the name of its path argument, and what it does there.
_NATIVE: dict[str, list[tuple[str, int, str, Rule]]] = {
    "torch": [
        ("save", 1, "f", writes),
        ("load", 0, "f", reads),
        ("jit.load", 0, "f", reads),
        ("jit.ScriptModule.save", 1, "f", writes),
        ("jit.RecursiveScriptModule.save", 1, "f", writes),
        ("jit.ScriptFunction.save", 1, "filename", writes),
        ("jit.RecursiveScriptModule._save_for_lite_interpreter", 1, "f", writes),
        ("autograd.profiler.profile.export_chrome_trace", 1, "path", writes),
        ("distributed.init_process_group", 1, "init_method", _rendezvous),
    ],
    "torch.export": [("save", 1, "f", writes), ("load", 0, "f", reads)],
    "torch.package": [
        ("PackageExporter.__init__", 1, "f", writes),
        ("PackageImporter.__init__", 1, "file_or_buffer", reads),
    ],
    "torchvision.io.image": [
        ("read_file", 0, "path", reads),
        ("write_file", 0, "filename", writes),
    ],
    "safetensors": [("serialize_file", 1, "filename", writes), ("safe_open", 0, "filename", reads)],
    "tokenizers": [
        ("Tokenizer.save", 1, "path", writes),
        ("Tokenizer.from_file", 0, "path", reads),
        ("models.Model.save", 1, "folder", fills_folder),
    ],
    "tensorboard.summary.writer.event_file_writer": [("EventFileWriter.__init__", 1, "logdir", _logs)],
    "tensorboardX.event_file_writer": [("EventFileWriter.__init__", 1, "logdir", _logs)],
    "sqlite3": [("connect", 0, "database", _sqlite)],
    "h5py": [("File.__init__", 1, "name", _by_mode(2))],
    "lmdb": [("open", 0, "path", _lmdb)],
    "cv2": [("imread", 0, "filename", reads), ("imwrite", 0, "filename", writes)],
    "pyarrow": [("memory_map", 0, "path", _by_mode(1)), ("OSFile", 0, "path", _by_mode(1))],
    "pyarrow.parquet": [
        ("ParquetWriter.__init__", 1, "where", writes),
        ("ParquetFile.__init__", 1, "source", reads),
        ("read_table", 0, "source", reads),
    ],
}


def patch() -> None:
    for module, functions in _NATIVE.items():
        wrap_when_imported(module, {name: _diverting(at, key, rule) for name, at, key, rule in functions})


def _diverting(position: int, keyword: str, rule: Rule) -> Callable[[Function], Any]:
    def wrap(original: Function) -> Any:
        def call(*args: Any, **keys: Any) -> Any:
            path = args[position] if len(args) > position else keys.get(keyword)
            if overlay.active is None or not isinstance(path, (str, bytes, os.PathLike)):
                return original(*args, **keys)
            given = os.fsdecode(path)
            remote = "://" in given and rule in (reads, writes)
            actual = given if remote else rule(overlay.active, given, args, keys)
            if actual != given and len(args) > position:
                args = (*args[:position], actual, *args[position + 1 :])
            elif actual != given:
                keys[keyword] = actual
            return original(*args, **keys)

        return like_class(call, original) if isinstance(original, type) else disguise(call, original)

    return wrap
