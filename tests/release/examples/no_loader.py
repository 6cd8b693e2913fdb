"""A PyTorch script with no DataLoader. The probe counts its optimizer steps; `{batch}` sets their size.

orchestrate grid --batch 8..256 --workers 0 -- python examples/no_loader.py {batch}
"""

import sys

import torch

batch = int(sys.argv[1])
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Linear(512, 512)).to(device)
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(steps):
    x = torch.randn(batch, 512, device=device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x).backward()
    optimizer.step()
