"""Every private name of torch that the probe uses. Import it only once the script has imported torch.

tests/probe/test_torch_internals.py tries each on the oldest and the newest torch.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from . import hooks

# Runs once for each call of a module that is under way.
MODULE_CALL = torch.nn.Module._call_impl.__code__

# The compiler

# Sets the function that compiles frames, or None, and returns the one before.
set_compiler = torch._C._dynamo.eval_frame.set_eval_frame


def when_compiler_loads(callback: Callable[[], object]) -> None:
    hooks.when_imported("torch._dynamo", lambda _: callback())


def never_trace(function: Callable[..., Any]) -> None:
    """Makes the compiler end its graph at a call of `function`. torch 2.0 does so only at `set_compiler`."""
    vars(function)["_torchdynamo_disable"] = True


def skip_frame(function: Callable[..., Any]) -> None:
    torch._dynamo.eval_frame.skip_code(function.__code__)


def compile_context() -> Any:
    """The class of which `torch.compile` makes an instance, before anything is traced."""
    return torch._dynamo.eval_frame.OptimizeContext


def after_optimizer_hooks_are_stripped(callback: Callable[[], object]) -> None:
    """Before torch 2.4, compiling anything strips the hooks from all of torch's optimizers."""
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 4):
        patcher = torch._dynamo.eval_frame.TorchPatcher
        patch = patcher.patch
        patcher.patch = staticmethod(functools.cache(lambda: (patch(), callback())))


def compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0


def compile_next_shapes_afresh() -> None:
    """Has a new batch size compiled as in a run of its own, and not as a size that varies."""
    if compiled_graphs():
        torch._dynamo.config.cache_size_limit += 8
        if shapes_seen := sys.modules.get("torch._dynamo.pgo"):
            shapes_seen.reset_code_state()


# Loaders

LoaderIterator = torch.utils.data.dataloader._BaseDataLoaderIter
# Its methods that take the loader and start a pass, and the one that draws a batch's indices.
STARTS_PASS = ("__init__", "_reset")
DRAWS_INDICES = "_next_index"
# The method of a loader that builds such an iterator.
MAKES_ITERATOR = "_get_iterator"
# Where a loader keeps its `multiprocessing_context`.
WORKER_CONTEXT = "_DataLoader__multiprocessing_context"


def stop_workers(iterator: Any) -> None:
    if hasattr(iterator, "_shutdown_workers"):
        iterator._shutdown_workers()


def drop_persistent_workers(loader: Any) -> None:
    vars(loader)["_iterator"] = None


def kept_iterators(loader: Any) -> dict[str, Any]:
    """Those that a subclass holds, by attribute. torch's own for persistent workers is not among them."""
    held = vars(loader).items()
    return {name: it for name, it in held if isinstance(it, LoaderIterator) and name != "_iterator"}


def loader_length(loader: Any) -> int:
    """`len(loader)`, without arming the warning that torch ties to it for a streamed dataset."""
    armed = vars(loader).get("_IterableDataset_len_called")
    try:
        return len(loader)
    finally:
        vars(loader)["_IterableDataset_len_called"] = armed


def ready_batches(iterator: Any) -> int | None:
    """The batches that the workers have finished and the script has not taken. None without workers."""
    if not hasattr(iterator, "_tasks_outstanding"):
        return None
    out_of_turn = iterator._send_idx - iterator._rcvd_idx - iterator._tasks_outstanding
    return max(0, int(out_of_turn + results_waiting(iterator)))


def results_waiting(iterator: Any) -> int:
    return int(iterator._data_queue.qsize())


def give_task(iterator: Any, worker: int, number: int, index: Any) -> None:
    """Has one of an idle iterator's workers load `index`."""
    iterator._index_queues[worker].put((number, index))


def take_result(iterator: Any) -> tuple[int, Any]:
    """Waits for any task's number and result, pinned if the loader pins. Raises what the worker raised."""
    number, result = iterator._get_data()
    if isinstance(result, torch._utils.ExceptionWrapper):
        result.reraise()
    return number, result


def set_worker_dataset(dataset: Any) -> None:
    """Changes what `get_worker_info().dataset` gives."""
    object.__setattr__(torch.utils.data.get_worker_info(), "dataset", dataset)


def when_worker_info_is_read(callback: Callable[[], object]) -> None:
    """Calls back in a worker that takes its number or its dataset from `get_worker_info()`."""

    def read(info: Any, name: str) -> Any:
        if name in ("id", "dataset"):
            callback()
        return object.__getattribute__(info, name)

    torch.utils.data._utils.worker.WorkerInfo.__getattribute__ = read


def wrap_fetching(wrap: Callable[[Any], Any]) -> None:
    """Has `wrap` replace the function that loads a batch, as each pass or worker starts."""
    kinds = torch.utils.data.dataloader._DatasetKind
    create = kinds.create_fetcher

    def create_fetcher(*args: Any, **kwargs: Any) -> Any:
        fetcher = create(*args, **kwargs)
        # A strong reference would keep a stream's files open until the next garbage collection.
        fetcher.fetch = wrap(functools.partial(type(fetcher).fetch, weakref.proxy(fetcher)))
        return fetcher

    kinds.create_fetcher = staticmethod(create_fetcher)


def pinned(batch: Any) -> Any:
    return torch.utils.data._utils.pin_memory.pin_memory(batch)


# Speed-ups


def is_enabled(autocast: Any) -> bool:
    return bool(getattr(autocast, "_enabled", True))


def set_allocator(settings: str) -> None:
    """Takes what `PYTORCH_CUDA_ALLOC_CONF` does, in a running process."""
    setter = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    (setter or torch.cuda.memory._set_allocator_settings)(settings)


def can_switch_attention(module: Any) -> bool:
    """Whether it is a Hugging Face model that has torch's fused attention among its choices."""
    return hasattr(module, "set_attn_implementation") and bool(getattr(module, "_supports_sdpa", False))


def attention_of(transformer: Any) -> str:
    return str(transformer.config._attn_implementation)


# The rest


def profiler_config(stacks: bool) -> Any:
    """Without this, operators come without their stacks."""
    return torch._C._profiler._ExperimentalConfig(verbose=stacks)


def edits(tensors: list[Any]) -> int:
    """Rises when one of the tensors, or a view of one, is changed in place."""
    return sum(tensor._version for tensor in tensors if not tensor.is_inference())


def autograd_nodes() -> int:
    """How many nodes this thread has added to autograd's graphs. torch 2.0 does not say, and gives 0."""
    count = getattr(torch._C._autograd, "_get_sequence_nr", None)
    return count() if count else 0


def ranks_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


def cuda_is_lost_to_fork() -> bool:
    return bool(torch.cuda._is_in_bad_fork())
