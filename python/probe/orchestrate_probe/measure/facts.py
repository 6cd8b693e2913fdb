"""Gathers what the trial knows about the job, and reports each fact when it is learnt or changes."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import Any

import torch

from ..shared import gpu, protocol
from ..versions import cudnn
from .model_batch import ModelBatch
from .passes import Pass
from .reporter import Reporter
from .shield import warn


class Facts:
    """The facts of this process."""

    # Whether to report the loader before its first step, which may die of an edit that has yet to be proved.
    tells_early = False

    def __init__(self, reporter: Reporter, forced: Mapping[str, Any]) -> None:
        self.rank, self.world_size = 0, 1
        self._asked_batch = protocol.whole_number(protocol.BATCH) or 1
        self._unloaded_batch: int | None = None
        self._reporter = reporter
        self._forced = forced
        self._known: dict[str, Any] = {}
        self._sizes: dict[int, int] = {}
        self.model_batch = ModelBatch()
        self._frozen = self._held = 0
        self.trains_in_float32 = True

    def model_loaded(self) -> None:
        if "model_vram_mb" not in self._known:
            self._tell(model_vram_mb=gpu.memory_now().get("allocated_mb"))

    def model_called(self, model: Any) -> None:
        """The first forward pass of training is about to run, and may not survive."""
        self.model_loaded()
        self._count(model.parameters())

    def optimizer(self, parameters: list[Any], device: str) -> None:
        """An optimizer has taken its first step."""
        world_size = protocol.whole_number("WORLD_SIZE") or 1
        self.rank = (protocol.whole_number("RANK") or 0) if world_size > 1 else 0
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self.rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
        if device == "cuda":
            found = {"cuda": torch.version.cuda, "cudnn": _cudnn_version()}
            versions.update({name: str(version) for name, version in found.items() if version})
        self.world_size = world_size
        self._count(parameters)
        self._held += sum(self._sizes.get(id(p), 0) for p in parameters)
        self._frozen += sum(self._sizes.get(id(p), 0) for p in parameters if not p.requires_grad)
        self._tell(frozen_share=round(self._frozen / self._held, 4) if self._frozen else None)
        self._tell(world_size=world_size, device=device, versions=versions)

    def loader(self, source: Pass, batch_size: int) -> None:
        """The training loader has delivered `batch_size` samples at once."""
        own = {f"own_{name}": source.role.own[name] for name in ("batch_size", "num_workers")}
        if own["own_batch_size"]:
            own["own_batch_size"] = self.model_batch.of(source, own["own_batch_size"])
        self._tell(
            batch_size=self.model_batch.of(source, batch_size),
            num_workers=source.options["num_workers"],
            prefetch=source.options["prefetch_factor"],
            checkable=True,
            dataset_size=source.dataset_size,
            epoch_batches=source.epoch_batches,
            most_workers=source.role.most_workers,
            **{name: value for name, value in own.items() if name.removeprefix("own_") in self._forced},
        )
        if self._forced.get("batch_size", batch_size) != batch_size and source.options["batch_size"] is None:
            warn(
                "the probe cannot set the batch size, since a custom batch sampler or the dataset makes "
                "the batches; pass it to the script with {batch}"
            )

    def workers_repeat(self) -> None:
        self._tell(workers_repeat=True)

    def fed(self, samples: int) -> None:
        """A backward pass had so many samples: more than the batch with a second loader, or DataParallel."""
        most = max(self._known.get("batch_size", samples), self._known.get("backward_samples", 0))
        if samples > most and self.model_batch.regrouped is None:
            self._tell(backward_samples=samples)

    def training(self, **facts: Any) -> None:
        """How the job accumulates, and whether it checkpoints its activations."""
        self._tell(**facts)

    def no_loader(self) -> int:
        """The samples in a batch of a job with no DataLoader: those asked for, unless the model got fewer."""
        if self._unloaded_batch is None:
            # A later stage of a pipeline gets micro-batches, so the first rank speaks for all.
            sizes = [] if self.rank else self.model_batch.sizes()
            seen = self._asked_batch if self._asked_batch in sizes else next(iter(sizes), None)
            self._tell(batch_size=seen)
            self._unloaded_batch = min(seen or self._asked_batch, self._asked_batch)
        return self._unloaded_batch

    def _count(self, parameters: Any) -> None:
        lazy, parameters = torch.nn.parameter.UninitializedParameter, list(parameters)
        self.trains_in_float32 &= all(p.dtype == torch.float32 for p in parameters)
        self._sizes.update({id(p): p.numel() for p in parameters if not isinstance(p, lazy)})
        self._tell(parameters=sum(self._sizes.values()))

    def _tell(self, **facts: Any) -> None:
        news = {key: value for key, value in facts.items() if value not in (None, self._known.get(key))}
        if news:
            self._known.update(news)
            self._reporter.event("facts", **news)


def _cudnn_version() -> str | None:
    try:
        return cudnn(torch)
    except RuntimeError:
        # torch refuses a cuDNN that it was not built for, which is no matter to a job that uses none.
        return None
