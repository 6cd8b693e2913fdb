"""Watches a plain run with none of the probe's code. Each rank writes what it saw to $PLAIN_RUN, and ends."""

import json
import os
import sys
import time
from importlib.machinery import PathFinder

WARM_UP_STEPS = 3


def watch(torch):
    from torch.optim.optimizer import register_optimizer_step_post_hook

    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    fetch, backward = iterator.__next__, torch.autograd.backward
    seen = {"backwards": 0}
    steps = []

    def fetched(self):
        batch = fetch(self)
        first = next(iter(batch.values())) if hasattr(batch, "values") else batch[0]
        seen.setdefault("batch", len(first))
        seen.setdefault("workers", self._num_workers)
        return batch

    def counted(*args, **kwargs):
        seen["backwards"] += 1
        return backward(*args, **kwargs)

    def stepped(*_):
        steps.append((time.monotonic(), seen["backwards"]))
        if len(steps) == WARM_UP_STEPS + int(os.environ["PLAIN_STEPS"]):
            (began, before), (ended, after) = steps[WARM_UP_STEPS - 1], steps[-1]
            samples = (after - before) * seen["batch"] * int(os.environ.get("WORLD_SIZE", 1))
            seen.update(effective_batch=samples / (len(steps) - WARM_UP_STEPS), ips=samples / (ended - began))
            with open(os.environ["PLAIN_RUN"], "a") as file:
                file.write(json.dumps(seen) + "\n")
            if torch.distributed.is_initialized():
                torch.distributed.barrier()
            raise SystemExit(0)

    iterator.__next__, torch.autograd.backward = fetched, counted
    register_optimizer_step_post_hook(stepped)


class AwaitTorch:
    def find_spec(self, name, *_):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), watch(module))
        return spec


sys.meta_path.insert(0, AwaitTorch())
