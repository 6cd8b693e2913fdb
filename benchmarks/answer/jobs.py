"""Four training jobs, as an ordinary PyTorch script: python jobs.py NAME PHOTOS

Without a GPU they shrink, for rehearsal.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Dataset, TensorDataset
from torchvision import datasets, models, transforms

# The GPT's allocator is capped, so that it runs out of memory within its range on any large GPU.
GPT_CAP_GIB = 24
# The photographs are repeated up to this many, so that an epoch is long, as it is on ImageNet.
EPOCH_IMAGES = 500_000


@dataclass
class Job:
    model: Any
    data: Any


class Gpt(nn.Module):
    def __init__(self, layers: int, width: int, length: int, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.zeros(length, width))
        layer = nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, 0.0, batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, vocabulary)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.tokens(ids) + self.positions, self.mask, is_causal=True))


class Thumbnails(Dataset[Any]):
    def __init__(self) -> None:
        self.images = torch.randint(256, (50_000, 3, 32, 32), dtype=torch.uint8)
        self.augment = transforms.Compose([transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.augment(self.images[index]) / 255, index % 100


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def photographs(folder: str) -> Job:
    """ResNet-50 on JPEG files."""
    gpu = device() == "cuda"
    crop = [transforms.RandomResizedCrop(224 if gpu else 32), transforms.RandomHorizontalFlip()]
    steps = transforms.Compose([*crop, transforms.ToTensor(), transforms.Normalize(0.45, 0.23)])
    images = datasets.ImageFolder(folder, steps)
    with torch.device(device()):
        model = models.resnet50() if gpu else rehearsal_model()
    repeated: Any = ConcatDataset([images] * max(1, EPOCH_IMAGES // len(images)))
    return Job(model.to(memory_format=torch.channels_last), repeated)


def thumbnails(_folder: str) -> Job:
    """ViT-L/16 on images of CIFAR's size, which the GPU enlarges."""
    with torch.device(device()):
        large = device() == "cuda"
        model = nn.Sequential(nn.Upsample(224), models.vit_l_16()) if large else rehearsal_model()
    return Job(model, Thumbnails())


def tokens(_folder: str) -> Job:
    """GPT-2 small on 512 tokens."""
    gpu = device() == "cuda"
    if gpu:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, GPT_CAP_GIB * 2**30 / total))
    layers, width, length, vocabulary = (12, 768, 512, 50304) if gpu else (1, 64, 16, 256)
    ids = torch.randint(vocabulary, (20_000, length + 1))
    with torch.device(device()):
        return Job(Gpt(layers, width, length, vocabulary), TensorDataset(ids[:, :-1], ids[:, 1:]))


def rows(_folder: str) -> Job:
    """Six narrow linear layers on a table in memory."""
    model = nn.Sequential(*(part for _ in range(6) for part in (nn.Linear(64, 64), nn.ReLU())))
    table = TensorDataset(torch.randn(1_000_000, 64), torch.randint(10, (1_000_000,)))
    return Job(model.to(device()), table)


def rehearsal_model() -> Any:
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 1000))


def build(name: str, photos: str) -> Job:
    return {"loader-bound": photographs, "gpu-bound": thumbnails, "gpt": tokens, "tiny": rows}[name](photos)


def loader_of(data: Any, batch: int, workers: int, **more: Any) -> Any:
    return DataLoader(data, batch, shuffle=True, num_workers=workers, drop_last=True, pin_memory=True, **more)


def loss_of(model: Any, batch: Any) -> torch.Tensor:
    inputs, targets = (part.to(device(), non_blocking=True) for part in batch)
    with torch.autocast("cuda", torch.bfloat16, enabled=inputs.is_cuda):
        return nn.functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())


def optimizer_of(model: Any) -> Any:
    return torch.optim.AdamW(model.parameters(), lr=1e-4)


def train_step(model: Any, optimizer: Any, batch: Any, _device: object = None) -> torch.Tensor:
    loss = loss_of(model, batch)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def main() -> None:
    job = build(*sys.argv[1:3])
    optimizer = optimizer_of(job.model)
    train_loader = loader_of(job.data, 32, 2)
    while True:
        for batch in train_loader:
            train_step(job.model, optimizer, batch)


if __name__ == "__main__":
    main()
