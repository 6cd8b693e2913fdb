import argparse

import torch
from slow import DATA, Model
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--global-batch", type=int)
parser.add_argument("--loaders", type=int, default=0)
args = parser.parse_args()
torch.distributed.init_process_group("gloo")
size = args.global_batch // torch.distributed.get_world_size()
loader = DataLoader(DATA, batch_size=size, sampler=DistributedSampler(DATA), num_workers=args.loaders)
model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for (x,) in loader:
    optimizer.zero_grad()
    model(x).backward()
    optimizer.step()
