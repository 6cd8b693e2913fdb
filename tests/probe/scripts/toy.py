"""The pieces from which the tests' training scripts are made."""

import atexit
import ctypes
import gc
import json
import os
import random
import time

import torch
from torch import nn
from torch.utils import data
from torch.utils.data import DataLoader as DataLoader

# Taking torch apart at exit costs far more than a test's script. So Python's last collections skip it, and
# once Python has run its exit handlers and shut down, the process ends before the C++ destructors.
atexit.register(gc.freeze)
ctypes.CDLL(None).on_exit(ctypes.CDLL(None)._exit, None)


class Numbers(data.Dataset):
    """Each sample holds its own index."""

    def __init__(self, size, delay=0.0):
        self.size, self.delay = size, delay

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.full((4,), float(index)), torch.zeros(1)


class Stream(data.IterableDataset):
    def __init__(self, size, sharded=True):
        self.size, self.sharded = size, sharded

    def __iter__(self):
        worker = data.get_worker_info() if self.sharded else None
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        return (Numbers(self.size)[index] for index in range(first, self.size, stride))


# Every script gets the same weights, data and shuffles on each run, so no test passes or fails by a draw.
torch.manual_seed(0)
random.seed(0)

model = nn.Linear(4, 1)
optimizer = None if "TOY_HAS_NO_OPTIMIZER" in os.environ else torch.optim.SGD(model.parameters(), lr=1e-6)


def loss_of(batch):
    return nn.functional.mse_loss(model(batch[0]), batch[1])


def learn(batches):
    sizes = []
    for batch in batches:
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()
        sizes.append(len(batch[0]))
    return sizes


def evaluate(batches):
    with torch.no_grad():
        return [len(model(batch[0])) for batch in batches]


def tell(**keys):
    os.write(1, f"\nTELL {json.dumps(keys)}\n".encode())
