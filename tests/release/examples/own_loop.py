"""A benchmark inside a PyTorch training loop. It runs alone, and as a trial.

python examples/own_loop.py 3 summary.json
orchestrate grid --batch 8..256 --workers 0..2 -- python examples/own_loop.py 1000
"""

import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

from orchestrate import Benchmark

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 3
device = "cuda" if torch.cuda.is_available() else "cpu"
loader = DataLoader(TensorDataset(torch.randn(4096, 256)), batch_size=32, shuffle=True)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256)).to(device)
optimizer = torch.optim.AdamW(model.parameters())

benchmark = Benchmark("train")
for _ in range(epochs):
    benchmark.start_epoch()
    for (x,) in loader:
        x = x.to(device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), x).backward()
        optimizer.step()
        benchmark.record_batch(len(x))
    benchmark.end_epoch()

benchmark.print_summary()
if len(sys.argv) > 2:
    benchmark.save_json(sys.argv[2])
