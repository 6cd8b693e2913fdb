"""The diagnosis of a script that waits for the GPU at a known line."""

import sys

import pytest

SCRIPT = """\
import time, torch
from torch.utils.data import DataLoader
model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(8))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
waited, began = 0.0, None
for step, x in enumerate(DataLoader(torch.rand(10**7, 1), batch_size=1024, pin_memory=True)):
    loss = model(x.cuda(non_blocking=True).expand(-1, 4096)).square().mean()
    loss.backward()
    optimizer.step()
    before = time.monotonic()
    total = loss.item()
    if step == 10:
        waited, began = 0.0, time.monotonic()
    else:
        waited += time.monotonic() - before
    if step == 60:
        print("waited", waited / (time.monotonic() - began), flush=True)
"""


def test_a_stall_is_named_by_its_line_and_has_the_share_that_the_script_times(here):
    (here.path / "train.py").write_text(SCRIPT)
    ranges = ["--batch=512,1024", "--workers=0", "--out=out"]
    report = here.json("tune", *ranges, "--baseline=1024,0", "--", sys.executable, "train.py")
    words = (here.path / "out" / report["best"]["log"]).read_text().split()
    stall, timed = report["diagnosis"]["stalls"][0], float(words[words.index("waited") + 1])
    print(f"{stall}, and {timed:.2f} by the script's timer")
    assert "train.py:11" in stall["name"]
    assert stall["share"] == pytest.approx(timed, abs=0.15)
