"""Data-parallel training that fails if its ranks ever train on batches of different sizes."""

from toy import DataLoader, Numbers, data, model, optimizer, time, torch

torch.distributed.init_process_group("gloo")
parallel = torch.nn.parallel.DistributedDataParallel(model)
numbers = Numbers(64)
for x, _ in DataLoader(numbers, batch_size=2, sampler=data.DistributedSampler(numbers)):
    sizes = torch.tensor(len(x))
    torch.distributed.all_reduce(sizes)
    assert sizes == 2 * len(x)
    optimizer.zero_grad()
    parallel(x).sum().backward()
    optimizer.step()
    # The ranks come to their next batch at different times.
    time.sleep(0.015 * torch.distributed.get_rank())
