"""One epoch under accelerate, over a map-style dataset and then over a streamed one."""

from accelerate import Accelerator
from toy import DataLoader, Numbers, Stream, model, optimizer

accelerator = Accelerator(cpu=True)
model, optimizer = accelerator.prepare(model, optimizer)
for dataset in (Numbers(64), Stream(64)):
    train_loader = accelerator.prepare(DataLoader(dataset, batch_size=2))
    for x, _ in train_loader:
        optimizer.zero_grad()
        accelerator.backward(model(x).sum())
        optimizer.step()
accelerator.end_training()
