"""Small jobs that lower precision harms, and some that it does not: python jobs.py NAME [STEPS [SWITCH...]]

With STEPS it prints the mean loss of the last fifth of them, for each switch in turn.
"""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# A model, and what draws a batch of inputs and targets for it.
Job = tuple[nn.Module, Callable[[], tuple[Any, Any]]]


def noise(*shape: int) -> Any:
    return torch.randn(*shape, device=DEVICE)


def mlp(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 1)]


def with_sum(inputs: Any) -> tuple[Any, Any]:
    """The target is a scaled sum of the inputs, with noise that no model can learn."""
    values = inputs.flatten(1)
    return inputs, values.sum(1, keepdim=True) / values.shape[1] ** 0.5 + 0.1 * noise(len(values), 1)


class Apply(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Any) -> Any:
        return self.function(inputs)


def tabular() -> Job:
    return nn.Sequential(*mlp(32)), lambda: with_sum(noise(256, 32))


def resnet50() -> Job:
    from torchvision.models import resnet50

    def draw() -> tuple[Any, Any]:
        brightness = noise(32, 1)
        return noise(32, 3, 64, 64) + brightness[..., None, None], brightness + noise(32, 1)

    return resnet50(num_classes=1), draw


def transformer() -> Job:
    layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 256, batch_first=True), 4)
    model = nn.Sequential(nn.Linear(4, 128), layers, Apply(lambda it: it.mean(1)), nn.Linear(128, 1))
    return model, lambda: with_sum(noise(64, 16, 4))


def lstm() -> Job:
    layers = nn.LSTM(4, 128, 2, batch_first=True), Apply(lambda it: it[0].mean(1)), nn.Linear(128, 1)
    return nn.Sequential(*layers), lambda: with_sum(noise(64, 16, 4))


def positions() -> Job:
    """Angles from a product of positions and frequencies, as rotary embeddings make them."""
    frequencies = torch.eye(16, device=DEVICE) * torch.linspace(0.5, 1, 16, device=DEVICE)

    def draw() -> tuple[Any, Any]:
        places = torch.randint(8192, (256, 16), device=DEVICE).float()
        return places, with_sum((places * frequencies.diag()).sin())[1]

    return nn.Sequential(Apply(lambda it: (it @ frequencies).sin()), *mlp(16)), draw


def raw_features() -> Job:
    """Readings near 1,000 that vary by 1, which only a later layer normalises."""

    def draw() -> tuple[Any, Any]:
        inputs, targets = with_sum(noise(256, 32))
        return inputs + 1000, targets

    return nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), *mlp(64)), draw


def raw_targets() -> Job:
    """Targets near 1,000, at which the last layer's bias starts."""
    layers: list[Any] = mlp(32)
    nn.init.constant_(layers[-1].bias, 1000)

    def draw() -> tuple[Any, Any]:
        inputs, targets = with_sum(noise(256, 32))
        return inputs, targets + 1000

    return nn.Sequential(*layers), draw


def exact_fit() -> Job:
    """A linear model, and targets with no noise."""

    def draw() -> tuple[Any, Any]:
        inputs = noise(256, 32)
        return inputs, 0.01 * inputs.sum(1, keepdim=True)

    return nn.Linear(32, 1), draw


JOBS = [tabular, resnet50, transformer, lstm, positions, raw_features, raw_targets, exact_fit]


def losses(name: str, switch: str = "plain") -> Iterator[float]:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high" if switch == "tf32" else "highest")
    model, draw = next(job for job in JOBS if job.__name__ == name)()
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), lr=1e-3, weight_decay=0)
    while True:
        inputs, targets = draw()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=switch == "bf16"):
            outputs = model(inputs)
        loss = nn.functional.mse_loss(outputs.float(), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def last_loss(name: str, switch: str, steps: int) -> float:
    last = list(itertools.islice(losses(name, switch), steps - steps // 5, steps))
    return sum(last) / len(last)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sum(losses(sys.argv[1]))
    print(json.dumps({switch: last_loss(sys.argv[1], switch, int(sys.argv[2])) for switch in sys.argv[3:]}))
