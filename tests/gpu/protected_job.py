"""Trains with CUDA, NCCL, a Triton kernel and loader workers, after cleaning up. Prints what it sees."""

import json
import os
from pathlib import Path

import torch
import triton
import triton.language as tl
from torch.utils.data import DataLoader


@triton.jit
def double(values):
    places = values + tl.arange(0, 64)
    tl.store(places, tl.load(places) * 2)


home = Path.home()
view = {
    "uid": os.getuid(),
    "owner": os.stat("best.pt").st_uid,
    "home": str(home),
    "shm_blocks": os.statvfs("/dev/shm").f_blocks,
    "kernel_was_cached": any(home.glob(".triton/cache/*/double.cubin")),
    "removed": os.system("rm -r old ~/notes") == 0,
}
torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
values = torch.ones(64, device="cuda")
double[(1,)](values)
torch.distributed.all_reduce(values)
print("view", json.dumps({**view, "sum": values.sum().item()}))

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda())
torch.save(model.state_dict(), "best.pt")
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for x in DataLoader(torch.randn(100_000, 256), batch_size=8, shuffle=True, pin_memory=True):
    model(x.cuda()).mean().backward()
    optimizer.step()
