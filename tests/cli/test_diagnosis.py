"""`tune` says why the job is slow."""

import sys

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
