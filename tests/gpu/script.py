"""A small PyTorch job. It prints torch's own counters as a line of JSON after each epoch."""

import json

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
width = 128 if device == "cuda" else 4
torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, width, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(width, width, 3, padding=1),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(width, 10),
).to(device)
facts = {
    "parameters": sum(parameter.numel() for parameter in model.parameters()),
    "model_mb": torch.cuda.memory_allocated() / 2**20 or None,
    "torch": str(torch.__version__),
    "cuda": torch.version.cuda,
}
optimizer = torch.optim.AdamW(model.parameters())
train_loader = DataLoader(
    TensorDataset(torch.randn(1024, 3, 64, 64), torch.randint(10, (1024,))), batch_size=128
)

for _ in range(3):
    for images, labels in train_loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
    peaks = {
        "allocated_mb": torch.cuda.max_memory_allocated() / 2**20 or None,
        "reserved_mb": torch.cuda.max_memory_reserved() / 2**20 or None,
    }
    print(json.dumps({**facts, **peaks}), flush=True)
