"""The Python benchmark, on a pretend GPU whose clock and queue the test moves by hand."""

import json
import sys
import types

import pytest

from orchestrate import Benchmark, _benchmark, _steps
from orchestrate._shared import clock

MIB = 1 << 20


class Cuda:
    """The part of `torch.cuda` that the benchmark uses. Only the second of its two GPUs is in use."""

    def __init__(self):
        self.now = self.busy_until = 100.0
        self.waits, self.peak = 0, 300

    def launch(self, seconds):
        self.busy_until = max(self.busy_until, self.now) + seconds
        self.now += 0.001

    def synchronize(self, device=1):
        assert device == 1
        self.now, self.waits = max(self.now, self.busy_until), self.waits + 1

    def Event(self, enable_timing):
        event = types.SimpleNamespace(synchronize=self.synchronize)
        event.record = lambda stream: setattr(event, "at", max(self.now, self.busy_until))
        event.query = lambda: event.at <= self.now
        event.elapsed_time = lambda later: 1000 * (later.at - event.at)
        return event

    def get_device_properties(self, device):
        return types.SimpleNamespace(name="Pretend", uuid="aa", major=9, minor=0, total_memory=1000 * MIB)

    def get_per_process_memory_fraction(self, device):
        return 1.0

    def memory_stats_as_nested_dict(self, device):
        peaks = {"reserved_bytes": self.peak, "allocated_bytes": 200}
        return {name: {"all": {"peak": peak * MIB * device}} for name, peak in peaks.items()}

    def __getattr__(self, name):
        values = {"is_initialized": True, "device_count": 2, "current_stream": "stream"}
        sizes = {"max_memory_reserved": self.peak, "memory_reserved": 250, "memory_allocated": 50}
        return lambda device=0: values.get(name) or sizes[name] * MIB * device


@pytest.fixture
def cuda(monkeypatch):
    cuda = Cuda()
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    monkeypatch.delitem(sys.modules, "orchestrate_probe.events", raising=False)
    for module in (_benchmark, clock, _steps):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: cuda.now))
    monkeypatch.setattr(_steps, "_claimed", None)
    monkeypatch.setattr(_steps, "atexit", types.SimpleNamespace(register=lambda finish: None))
    return cuda


def epoch(benchmark, cuda, seconds):
    benchmark.start_epoch()
    for _ in range(4):
        cuda.launch(seconds / 4)
        benchmark.record_batch(25)
    benchmark.end_epoch()


def test_an_epoch_holds_its_own_gpu_work_and_no_other(cuda):
    benchmark = Benchmark()
    for seconds in (1, 2, 3):
        cuda.launch(50)
        epoch(benchmark, cuda, seconds)
    assert cuda.waits == 6
    cuda.peak = 260
    summary = benchmark.summary()
    assert [epoch["seconds"] for epoch in summary["epochs"]] == pytest.approx([1, 2, 3])
    times = [summary[f"epoch_seconds_{key}"] for key in ("mean", "min", "max", "std")]
    assert times == pytest.approx([2, 1, 3, 1])
    rates = [summary[key] for key in ("batch_seconds_mean", "ips", "ms_per_sample")]
    assert rates == pytest.approx([0.5, 50, 20])
    memory = [summary[key] for key in ("vram_mb", "peak_vram_mb", "allocated_mb", "peak_allocated_mb")]
    assert memory == [250, 300, 50, 200]
    assert summary["hardware"]["gpus"][0]["name"] == "Pretend"


def test_steps_end_when_the_gpu_ends_them_and_leave_out_evaluation(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("ORCHESTRATE_EVENTS", str(tmp_path / "events"))
    training = Benchmark("train")
    epoch(training, cuda, 4)
    epoch(Benchmark("evaluate"), cuda, 10)
    epoch(training, cuda, 4)
    steps = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    assert [step["t"] for step in steps] == pytest.approx([1, 2, 3, 4, 15, 16, 17, 18])
    assert [step.get("paused", 0) for step in steps] == pytest.approx([0, 0, 0, 0, 10, 0, 0, 0])
    assert [step["epoch"] for step in steps] == [0] * 4 + [1] * 4
    assert (steps[-1]["peak_vram_mb"], steps[-1]["total_vram_mb"]) == (300, 1000)


def test_switched_off_it_does_nothing(cuda, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("ORCHESTRATE_EVENTS", str(tmp_path / "events"))
    by_argument = Benchmark(enabled=False)
    monkeypatch.setenv("ORCHESTRATE_BENCHMARK", "0")
    for benchmark in (by_argument, Benchmark()):
        epoch(benchmark, cuda, 1)
        benchmark.print_summary()
        benchmark.save_json(tmp_path / "summary.json")
        assert benchmark.summary() is None
    assert (cuda.waits, capsys.readouterr().out, list(tmp_path.iterdir())) == (0, "", [])


def test_misuse_says_what_to_do():
    benchmark = Benchmark()
    assert benchmark.summary()["ips"] is None
    for call in (benchmark.end_epoch, lambda: benchmark.record_batch(1)):
        with pytest.raises(RuntimeError, match="call start_epoch"):
            call()
    benchmark.start_epoch()
    with pytest.raises(RuntimeError, match="call end_epoch"):
        benchmark.start_epoch()
    for samples in (-1, 2.5, [1, 2]):
        with pytest.raises(ValueError, match="len"):
            benchmark.record_batch(samples)
    with pytest.raises(TypeError, match="item"):
        benchmark.record_batch(1, loss=object())
