"""A data-parallel script for accuracy.py, to be started by torchrun: an MLP on the CPU, over gloo."""

import argparse
import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()
    torch.distributed.init_process_group("gloo")
    layers = nn.Sequential(
        nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    )
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    rows = TensorDataset(torch.randn(100_000, 256), torch.randint(10, (100_000,)))
    sampler = DistributedSampler(rows)
    loader = DataLoader(rows, args.batch, sampler=sampler, num_workers=args.workers)
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        for index, (x, y) in enumerate(loader):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            if index % 10 == 0 and torch.distributed.get_rank() == 0:
                print(f"progress {epoch} {index}")
