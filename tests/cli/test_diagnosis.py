"""`tune` says why the job is slow."""

import sys

import pytest

SCRIPT = """
import time, warnings, torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
def denoise(sample):
    time.sleep(0.03)
    return sample
class OneFile(IterableDataset):
    def __iter__(self):
        while not get_worker_info().id:
            yield denoise(torch.rand(4))
warnings.warn("<b>this</b> path is slow")
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in DataLoader(OneFile(), batch_size=4, num_workers=2):
    time.sleep(0.005)
    model(batch).square().mean().backward()
    optimizer.step()
"""


def test_the_slow_function_and_the_single_shard_are_named_in_every_format(here):
    here.env["OMP_NUM_THREADS"] = "1"
    (here.path / "train.py").write_text(SCRIPT)
    report = here.json("tune", "--batch=4", "--workers=1,2", "--out=out", "--", sys.executable, "train.py")
    diagnosis = report["diagnosis"]
    assert report["best"]["num_workers"] == 1 and diagnosis["ceiling_ips"] > report["best"]["ips"]
    assert diagnosis["costs"][0]["name"] == "denoise (train.py:5)"
    assert diagnosis["loader_limit"]["cap"] == {"cap": "shards", "shards": 1}
    assert diagnosis["warnings"] == ["<b>this</b> path is slow"]
    for kind in ("table", "md", "html"):
        text = " ".join(here.run("report", "out", f"--format={kind}").stdout.split())
        assert "denoise (train.py:5)" in text and "the stream has 1 shard" in text and "path is slow" in text
    assert "Where a step's time goes" in text and "<b>this" not in text


TWO_WAYS = """
import sys, time, torch
from torch.utils.data import DataLoader, Dataset
def careful():
    time.sleep(0.02)
def quick():
    time.sleep(0.005)
class Samples(Dataset):
    def __len__(self):
        return 100_000
    def __getitem__(self, index):
        globals()[sys.argv[1]]()
        return torch.rand(4)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in DataLoader(Samples(), batch_size=4):
    model(batch).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(("options", "way"), [([], "quick"), (["--axis=way=careful,quick"], "{way}")])
def test_the_loader_is_sampled_with_no_scout_and_only_the_best_way_counts(here, options, way):
    (here.path / "train.py").write_text(TWO_WAYS)
    options = [*options, "--batch=4", "--workers=0", "--warmup-steps=2", "--measure-steps=60", "--no-checks"]
    report = here.json("tune", *options, "--confirm=0", "--", sys.executable, "train.py", way)
    names = [cost["name"] for cost in report["diagnosis"]["costs"]]
    assert names[0] == "quick (train.py:7)" and not [name for name in names if "careful" in name]
