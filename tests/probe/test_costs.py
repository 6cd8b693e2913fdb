"""The sampler names what a loader does. Each costly part sleeps, so that no share depends on the machine."""

from collections import Counter

import pytest

INSTALL = """
from orchestrate_probe.diagnosis import loader_costs
from orchestrate_probe.measure.instrument import install
loader_costs.install(install({"num_workers": WORKERS}, time.monotonic(), float).loaders)
"""
DATASET = """
def denoise(sample):
    sample = list(sample)
    time.sleep(0.03)
    return sample
class Images(Numbers):
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        {line}
        return sample
class HeldOut(Numbers):
    def __getitem__(self, index):
        return denoise(super().__getitem__(index))
def pad(samples):
    {collate}
    return data.default_collate(samples)
train_loader = DataLoader(Images(60), 2, collate_fn=pad)
val_loader = DataLoader(HeldOut(20), 2)
learn(train_loader), evaluate(val_loader)
"""


def run(probe, source, workers):
    return probe.script(INSTALL.replace("WORKERS", str(workers)) + source, self_reporting=True)


def costs(trial):
    seconds = Counter()
    for event in trial.events("costs"):
        for cost in event.get("loader", []):
            seconds[cost["name"], cost["line"]] += cost["seconds"]
    return seconds


def line_of(trial, place):
    name, number = place.split(":")
    return (trial.folder.parent / name).read_text().splitlines()[int(number) - 1].strip()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_function_is_named_with_its_slow_line(probe, workers):
    trial = run(probe, DATASET.format(line="denoise(sample)", collate="pass"), workers)
    (name, place), _ = costs(trial).most_common(1)[0]
    assert (name, line_of(trial, place)) == ("denoise", "time.sleep(0.03)")


def test_collating_counts_and_an_evaluation_does_not(probe):
    seconds = costs(run(probe, DATASET.format(line="pass", collate="time.sleep(0.06)"), 0))
    assert seconds.most_common(1)[0][0][0] == "pad" and "denoise" not in {name for name, _ in seconds}


def test_a_librarys_work_is_named_with_the_line_that_calls_it(probe):
    line = "__import__('threading').Event().wait(0.03)"
    trial = run(probe, DATASET.format(line=line, collate="pass"), 1)
    (name, _), _ = costs(trial).most_common(1)[0]
    called, _, place = name.removesuffix(")").partition(" (")
    assert (
        called in ("Event.wait in Images.__getitem__", "wait in __getitem__")
        and line_of(trial, place) == line
    )
    clocks = [event["workers"] for event in trial.events("costs") if event["workers"]]
    assert sum(it["thread_cpu"] for it in clocks) < sum(it["wall"] for it in clocks) / 4


@pytest.mark.parametrize("dataset", ["Powers()", "data.Subset(Powers(), range(60))"])
def test_work_that_shows_only_after_it_has_returned_is_the_datasets(probe, dataset):
    source = f"""
class Powers(Numbers):
    def __init__(self):
        super().__init__(60)
        self.base, self.sample = 7, super().__getitem__(0)
    def __getitem__(self, index):
        return (self.base ** 300_000, self.sample)[1]
learn(DataLoader({dataset}, 2))
"""
    trial = run(probe, source, 1)
    (name, _), _ = costs(trial).most_common(1)[0]
    method, _, place = name.removesuffix(")").partition(" (")
    assert method.endswith("__getitem__") and (
        "__getitem__" in line_of(trial, place) or "**" in line_of(trial, place)
    )
    assert not [name for name, _ in costs(trial) if "fetch" in name.lower() or "Subset" in name]


def test_a_transform_is_named_by_its_class_and_is_not_blamed_for_decoding(torch_server):
    source = """
import io, sys
from PIL import Image
from torchvision import transforms
from orchestrate_probe.diagnosis import names
def note(*_):
    frames = list(names.outwards(sys._getframe(2)))
    seen.add(names.loader_cost(frames)[0].partition(" in ")[0])
file, seen = io.BytesIO(), set()
Image.new("RGB", (8, 8)).save(file, "JPEG")
image, pipeline = Image.open(file), transforms.Compose([transforms.Resize(4)])
sys.setprofile(lambda frame, event, _: event == "c_call" and not names.is_users(frame) and note())
pipeline(image)
sys.setprofile(None)
tell(seen=sorted(seen))
"""
    seen = set(torch_server.script(source, self_reporting=True).told["seen"])
    assert {"Resize", "reading images", "decoding images"} <= seen


def test_workers_with_no_share_show_the_shards(probe):
    source = """
class TwoFiles(data.IterableDataset):
    def __iter__(self):
        return iter(Stream(8, sharded=False) if data.get_worker_info().id < 2 else [])
learn(DataLoader(TwoFiles(), 2))
"""
    assert min(event.get("shards", 9) for event in run(probe, source, 4).events("costs")) == 2


def test_a_line_that_waits_for_the_gpu_is_named_and_the_warnings_are_put_back(probe):
    source = """
import types, warnings
from orchestrate_probe.diagnosis import gpu_costs
from orchestrate_probe.measure.timer import StepTimer
modes = [0]
torch.cuda.get_sync_debug_mode, torch.cuda.set_sync_debug_mode = lambda: 0, modes.append
gpu_costs._copy_seconds = lambda batch, device: 0.008
tracker = types.SimpleNamespace(timer=StepTimer(None, float), facts=types.SimpleNamespace(rank=0))
tracker.reporter = types.SimpleNamespace(clock=types.SimpleNamespace(device=0))
before, costs = (warnings.showwarning, list(warnings.filters)), gpu_costs.GpuCosts(tracker)
for tracker.timer.steps_ended in range(1, 40):
    costs.fetch_starts(), costs.fetched(None, 4)
    modes[-1] == "warn" and warnings.warn("called a synchronizing CUDA operation"); time.sleep(0.03)
tell(modes=modes, put_back=before == (warnings.showwarning, warnings.filters))
"""
    trial = probe.script(source, self_reporting=True)
    assert (
        trial.told == {"modes": [0, "warn", "default"], "put_back": True} and "synchronizing" not in trial.log
    )
    event = trial.events("costs")[0]
    [step], [place] = event["steps"], event["steps"][0]["stalls"]
    assert (event["copy_seconds"], step["batch_size"]) == (0.002, 4) and "time.sleep" in line_of(trial, place)
