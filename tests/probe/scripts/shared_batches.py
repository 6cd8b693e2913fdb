"""Two forked ranks, which each train on what `batches(rank)` gives."""

from toy import learn, os, torch


def on_two_ranks(batches):
    def work(rank):
        store = torch.distributed.FileStore(os.path.join(os.environ["ORCHESTRATE_SCRATCH"], "store"), 2)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
        learn(batches(rank))
        torch.distributed.barrier()

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
