"""Trains with a loader worker, after cleaning up and saving through other programs."""

import os
import subprocess
import time

import torch
from torch.utils.data import DataLoader

assert sorted(os.listdir("out")) == ["best.pt"], "an earlier trial's files show"
assert os.system("rm -r old") == 0
model = torch.nn.Linear(4, 1)
torch.save(model.state_dict(), "out/last.pt")
subprocess.run(["cp", "out/last.pt", "out/best.pt"], check=True)
torch.load("out/best.pt")
with open("/proc/self/status") as status:
    print("capabilities", *[int(line.split()[1], 16) for line in status if line.startswith("CapEff")])
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for x in DataLoader(torch.randn(100_000, 4), batch_size=8, shuffle=True):
    model(x).sum().backward()
    optimizer.step()
    time.sleep(0.05)
