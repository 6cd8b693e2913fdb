"""Puts the probe's clock and reporter on a pretend GPU, whose time and queue the test moves by hand."""

import json
import os
import types

import torch
from orchestrate_probe.measure import reporter
from orchestrate_probe.shared import clock

MIB = 1 << 20


class Gpu:
    def __init__(self):
        self.now = self.busy_until = 100.0
        self.syncs = self.records = 0
        self.reserved = 300
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream):
                gpu.records += 1
                self.at = max(gpu.now, gpu.busy_until)

            def query(self):
                return self.at <= gpu.now

            def synchronize(self):
                gpu.syncs += 1
                gpu.now = max(gpu.now, self.at)

            def elapsed_time(self, later):
                assert self.query() and later.query()
                return (later.at - self.at) * 1000

        torch.cuda.Event = Event
        torch.cuda.is_initialized = lambda: True
        torch.cuda.current_stream = lambda device: "stream"
        torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(total_memory=1000 * MIB)
        torch.cuda.memory_stats_as_nested_dict = lambda device: {
            "reserved_bytes": {"all": {"peak": self.reserved * MIB}},
            "allocated_bytes": {"all": {"peak": 200 * MIB}},
            "num_alloc_retries": 2,
        }
        clock.time = reporter.time = types.SimpleNamespace(monotonic=lambda: self.now)
        self.reporter = reporter.Reporter(origin=100.0)
        # The test flushes, in place of the thread.
        self.reporter._started = True
        self.reporter.clock.follow(0)

    def step(self, waits, launches, computes, loss=None):
        """The host waits for data and queues the work; the GPU takes `computes` seconds over it."""
        step = reporter.Step()
        queued, began = self.reporter.clock.mark(), self.now
        self.now += waits
        step.waits.append((queued, began, self.now))
        self.busy_until = max(self.busy_until, self.now) + computes
        self.now += launches
        step.keys["samples"] = 1
        self.reporter.step(step, loss)

    def loss(self, value):
        """A loss on the GPU, which can be read only once the work before its copy is done."""
        gpu = self

        class Loss:
            is_cpu, is_cuda, device = False, True, torch.device("cuda", 0)

            def to(self, device, non_blocking):
                assert non_blocking
                self.arrives = max(gpu.now, gpu.busy_until)
                return self

            def __float__(self):
                assert self.arrives <= gpu.now
                return value

        return Loss()

    def flush(self):
        """Returns the number of steps written so far."""
        self.reporter._flush()
        with open(os.environ["ORCHESTRATE_EVENTS"]) as events:
            return sum("t" in json.loads(line) for line in events)
