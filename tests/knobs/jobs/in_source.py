import torch
from slow import DATA, Model

WIDTH = 2
BATCH = 2

loader = torch.utils.data.DataLoader(DATA, batch_size=BATCH, shuffle=True, drop_last=True)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for (x,) in loader:
    optimizer.zero_grad()
    model(x).backward()
    optimizer.step()
