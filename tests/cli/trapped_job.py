"""A job that runs out of a stand-in GPU late: trapped_job.py TRAP --batch-size N

Every step takes as long by the clock that it reports, so the largest batch that survives is the fastest.
Each row of a batch takes 1 MiB of 4,000 in training.
"""

import argparse
import itertools
import os
import time
import types

import torch
from orchestrate_probe.measure.reporter import Reporter
from orchestrate_probe.shared.gpu import Peaks
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

TOTAL_MB = 4000
ticks = itertools.count(1)
peak = types.SimpleNamespace(tensors=0, gaps=0)
cache = types.SimpleNamespace(idle=0)


def read_peaks(*_):
    return {
        "peak_vram_mb": peak.tensors + peak.gaps,
        "peak_allocated_mb": peak.tensors,
        "peak_fragmented_mb": peak.gaps,
        "total_vram_mb": TOTAL_MB,
    }


def reset_peaks(reporter, reset=Reporter.reset_peaks):
    reset(reporter)
    peak.tensors = peak.gaps = cache.idle = 0


def steady_line(reporter, step, line=Reporter._line):
    keys = {**line(reporter, step), "t": 0.05 * next(ticks), "wait": 0.0, "paused": 0.0}
    return {**keys, "load": 1e-5} if "load" in keys else keys


Peaks.read, Reporter.reset_peaks, Reporter._line = read_peaks, reset_peaks, steady_line
torch.cuda.empty_cache = lambda: setattr(cache, "idle", 0)


def allocate(mb, gaps=0):
    if mb + gaps > TOTAL_MB:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    peak.tensors, peak.gaps = max(peak.tensors, mb), max(peak.gaps, gaps)


def padded(lengths):
    return pad_sequence([torch.ones(length, 1) for length in lengths], batch_first=True)


def joined(nodes):
    return torch.ones(sum(nodes), 1)


def rare(large, count=96_000):
    return [large if at == count - 100 else 2 + at % 3 for at in range(count)]


parser = argparse.ArgumentParser()
parser.add_argument("trap")
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--val-batch", type=int)
args = parser.parse_args()
rows, collate = {
    "text": (rare(100), padded),
    "audio": ([torch.ones(size) for size in rare(70, 9600)], lambda clips: padded(map(len, clips))),
    "graphs": (rare(3350), joined),
    "fragmentation": (rare(70), padded),
    "early_evaluation": (torch.ones(120, 1), None),
}.get(args.trap, (torch.ones(96_000, 1), None))
# In this order the rare sample comes late, so a check meets it before the job does.
# The probe would shift the order by each trial's seed.
torch.manual_seed(1)
del os.environ["ORCHESTRATE_SEED"]
train_loader = DataLoader(rows, args.batch_size, shuffle=True, collate_fn=collate)
val_loader = DataLoader(torch.ones(150, 1), args.val_batch or args.batch_size)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for epoch in range(3):
    for x in train_loader:
        allocate(x.numel(), x.numel() // 2 if args.trap == "fragmentation" else 0)
        time.sleep(0.015)
        model(x).sum().backward()
        optimizer.step()
    # Later epochs train in the evaluation's larger blocks.
    cache.idle = 600 if args.trap == "early_evaluation" and epoch == 0 else 0
    with torch.no_grad():
        for x in val_loader:
            allocate(len(x) * (130 if args.trap.endswith("evaluation") else 1), cache.idle)
