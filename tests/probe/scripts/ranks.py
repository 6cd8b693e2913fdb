"""One epoch of data-parallel training, for a launcher to start."""

from toy import DataLoader, Numbers, data, model, optimizer, tell, torch

torch.distributed.init_process_group("gloo")
parallel = torch.nn.parallel.DistributedDataParallel(model)
numbers = Numbers(64)
loader = DataLoader(numbers, batch_size=2, sampler=data.DistributedSampler(numbers))
seen = []
for x, _ in loader:
    optimizer.zero_grad()
    parallel(x).sum().backward()
    optimizer.step()
    seen += x[:, 0].tolist()
tell(**{f"seen_{torch.distributed.get_rank()}": seen})
torch.distributed.destroy_process_group()
