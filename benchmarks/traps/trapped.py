"""Five jobs that each run out of memory late. As a script, it trains one: trapped.py NAME --batch-size N

The data is made up, the models are small, and the allocator is capped, so that an epoch takes seconds.
"""

from __future__ import annotations

import argparse
import collections
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, Sampler

CAP_GIB = 6
WORKERS = 2
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# A rehearsal on the CPU has thinner models.
THIN = 1 if DEVICE == "cuda" else 16
Batch = dict[str, torch.Tensor]


class Job(NamedTuple):
    model: nn.Module
    train: Any
    val: Any
    collate: Callable[[list[Any]], Batch] | None = None
    sampler: Callable[[int], Any] | None = None


class Made(Dataset[Any]):
    """Makes each sample when it is read. Nothing in it tells the sizes."""

    def __init__(self, count: int, make: Callable[[random.Random], Any], first_seed: int = 0) -> None:
        self.count, self.make, self.first_seed = count, make, first_seed

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.make(random.Random(self.first_seed + index))


def encoder(width: int, layers: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def padded(samples: list[torch.Tensor]) -> Batch:
    return {"x": pad_sequence(samples, batch_first=True)}


class Language(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width, words = 256 // THIN, 8192 // THIN
        self.net = nn.Sequential(nn.Embedding(words, width), encoder(width, 6), nn.Linear(width, words))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.net(x).flatten(0, 1), x.flatten())


def text() -> Job:
    """One text in 3,000 is ten times the usual length."""
    rows = [torch.randint(256, (640 if at % 3000 == 1500 else 32 + at % 64,)) for at in range(9000)]
    return Job(Language(), rows, rows[:256], padded)


class Speech(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = 256 // THIN
        shapes = [(1, width, 10, 10), (width, width, 4, 4), (width, width, 4, 4), (width, width, 2, 2)]
        self.front = nn.Sequential(*(layer for it in shapes for layer in (nn.Conv1d(*it), nn.GELU())))
        self.back = encoder(width, 6)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.back(self.front(x[:, None]).transpose(1, 2))
        return out.square().mean()


def audio() -> Job:
    """Clips of about a second at 16 kHz, with a log-normal tail."""

    def clip(rng: random.Random) -> torch.Tensor:
        return torch.full((3200 * max(1, round(5 * rng.lognormvariate(0, 0.55))),), rng.random())

    return Job(Speech(), Made(8000, clip), Made(256, clip, 10**6), padded)


class Messages(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = 256 // THIN
        self.embed = nn.Linear(8, width)
        self.layers = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(12))

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        state: torch.Tensor = self.embed(x)
        for layer in self.layers:
            sent = layer(torch.cat([state[edges[0]], state[edges[1]]], 1)).relu()
            state = functional.layer_norm(state.index_add(0, edges[1], sent), state.shape[1:])
        return state[:, 0].square().mean()


def joined(graphs: list[tuple[torch.Tensor, torch.Tensor]]) -> Batch:
    starts = torch.tensor([0, *(len(nodes) for nodes, _ in graphs)]).cumsum(0)
    edges = [edges + start for (_, edges), start in zip(graphs, starts)]
    return {"x": torch.cat([nodes for nodes, _ in graphs]), "edges": torch.cat(edges, 1)}


def graphs() -> Job:
    """Graphs of 20 to 60 nodes, joined into one. One of them has 24,000."""
    sizes = [24_000 if at == 40_000 else 20 + at % 40 for at in range(48_000)]
    made = {size: (torch.rand(size, 8), torch.randint(size, (2, 4 * size))) for size in set(sizes)}
    rows = [made[size] for size in sizes]
    return Job(Messages(), rows, rows[:2000], joined)


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = 32 // min(THIN, 8)
        blocks = [
            (nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for _ in range(12)
        ]
        first, last = nn.Conv2d(3, width, 4, stride=4), nn.Conv2d(width, 150 // THIN, 1)
        self.net = nn.Sequential(first, *(layer for block in blocks for layer in block), last)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = self.net(x.float())
        if not self.training:
            scores = functional.interpolate(scores, size=x.shape[2:], mode="bilinear")
        return -scores.log_softmax(1)[:, 0].mean()


def evaluation() -> Job:
    """Trains on crops of 64 pixels, and scores whole images of 256 at full resolution."""

    def images(count: int, side: int) -> Made:
        return Made(
            count, lambda rng: {"x": torch.full((3, side, side), rng.randrange(256), dtype=torch.uint8)}
        )

    return Job(Segmenter(), images(16_000, 64), images(1024, 256))


class Remembering(nn.Module):
    """Keeps the outputs of its last steps, as a memory bank does. Each pins a part of a cached block."""

    def __init__(self) -> None:
        super().__init__()
        width = 256 // THIN
        self.net = nn.Sequential(nn.Embedding(256, width), encoder(width, 8))
        self.bank: collections.deque[torch.Tensor] = collections.deque(maxlen=48)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.net(x)
        if self.training:
            self.bank.append(out.detach()[:, ::2].clone())
        return out[..., 0].square().mean()


class ByLength(Sampler[int]):
    """Puts like lengths together, so that each batch has another shape."""

    def __init__(self, count: int, batch_size: int) -> None:
        self.count, self.batch_size = count, batch_size

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        *whole, rest = torch.arange(self.count).split(self.batch_size)
        yield from torch.cat([*random.sample(whole, len(whole)), rest]).tolist()


def fragmentation() -> Job:
    rows = [torch.randint(256, (16 + at // 40,)) for at in range(12_000)]
    return Job(Remembering(), rows, rows[:256], padded, lambda size: ByLength(len(rows), size))


JOBS = {build.__name__: build for build in (text, audio, graphs, evaluation, fragmentation)}


def build(name: str, cap_gib: float = CAP_GIB) -> Job:
    if DEVICE == "cuda":
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, cap_gib * 2**30 / total))
        torch.set_float32_matmul_precision("high")
    job = JOBS[name]()
    job.model.to(DEVICE)
    return job


def loaders(job: Job, batch_size: int) -> tuple[Any, Any]:
    order = {"sampler": job.sampler(batch_size)} if job.sampler else {"shuffle": True}
    train_loader = DataLoader(job.train, batch_size, collate_fn=job.collate, num_workers=WORKERS, **order)
    val_loader = DataLoader(job.val, batch_size, collate_fn=job.collate, num_workers=WORKERS)
    return train_loader, val_loader


def loss_of(model: nn.Module, batch: Batch) -> Any:
    return model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()})


def optimizer_of(model: nn.Module) -> Any:
    return torch.optim.AdamW(model.parameters(), lr=1e-4)


def step(model: nn.Module, optimizer: Any, batch: Batch) -> None:
    optimizer.zero_grad()
    loss_of(model, batch).backward()
    optimizer.step()


def train(job: Job, batch_size: int, epochs: int) -> None:
    model, optimizer = job.model, optimizer_of(job.model)
    train_loader, val_loader = loaders(job, batch_size)
    for _ in range(epochs):
        model.train()
        for batch in train_loader:
            step(model, optimizer, batch)
        model.eval()
        with torch.no_grad():
            print("validation loss", float(sum(loss_of(model, batch) for batch in val_loader)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=JOBS)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    train(build(args.name), args.batch_size, args.epochs)
