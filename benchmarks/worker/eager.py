"""The worker's models and step in PyTorch eager, for step.py to measure against."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in qkv)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        width = settings["width"]
        self.tokens = nn.Parameter(torch.empty(settings["vocab"], width))
        self.positions = nn.Parameter(torch.empty(settings["seq_len"], width))
        self.blocks = nn.Sequential(*(Block(width, settings["heads"]) for _ in range(settings["layers"])))
        self.norm = nn.LayerNorm(width)
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.blocks(functional.embedding(ids, self.tokens) + self.positions)
        return functional.linear(self.norm(hidden), self.tokens)


@dataclass
class Measured:
    rate: float
    parameters: int
    peak_vram_mb: float | None


def build(batch: int, settings: Mapping[str, Any]) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    with torch.device(settings["device"]):
        if settings["model"] == "gpt":
            ids, targets = torch.randint(settings["vocab"], (2, batch, settings["seq_len"]))
            return Gpt(settings), ids, targets
        side, classes = settings["image_size"], settings["classes"]
        model = torchvision.models.resnet50(num_classes=classes).to(memory_format=torch.channels_last)
        images = torch.randn(batch, 3, side, side).to(memory_format=torch.channels_last)
        return model, images, torch.randint(classes, (batch,))


def measure(batch: int, warmup: int, steps: int, settings: Mapping[str, Any]) -> Measured:
    cuda = settings["device"] == "cuda"
    torch.set_num_threads(settings["threads"])
    if cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    model, inputs, targets = build(batch, settings)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=settings["lr"], weight_decay=settings["weight_decay"], fused=True
    )

    def train(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            with torch.autocast(settings["device"], torch.bfloat16, enabled=settings["precision"] == "bf16"):
                loss = functional.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
        if cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - began

    train(warmup)
    return Measured(
        rate=batch * steps / train(steps),
        parameters=sum(weight.numel() for weight in model.parameters()),
        peak_vram_mb=torch.cuda.max_memory_reserved() / 2**20 if cuda else None,
    )


def gpu_name() -> str:
    return str(torch.cuda.get_device_name())
