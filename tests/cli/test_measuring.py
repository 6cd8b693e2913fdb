"""Jobs whose first steps mislead. The rule's own cases are in crates/core/tests."""

import sys

import pytest
from cli.driver import codes

STALLING = """
import json, os
t = 0
with open(os.environ["ORCHESTRATE_EVENTS"], "a") as events:
    for n in range(1, 3000):
        t += 0.074 + (2 if n % 270 in (13, 41, 76, 83, 123, 180) else 0)
        events.write(json.dumps({"t": t, "samples": int(os.environ["ORCHESTRATE_BATCH"]), "wait": 0}) + "\\n")
"""
THREE_STEPS = """
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 100000
    def __getitem__(self, i): time.sleep(0.01); return torch.zeros(4)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for n, x in enumerate(torch.utils.data.DataLoader(Slow(), batch_size=8, shuffle=True), 1):
    time.sleep(2 if n == 1 else 0.02)
    optimizer.zero_grad(); model(x).sum().backward(); optimizer.step()
    if n == 3: break
"""


def grid(here, script, *options, code=0):
    (here.path / "train.py").write_text(script)
    return here.json("grid", *options, "--", sys.executable, "train.py", code=code)


def test_stalls_that_recur_are_counted_and_named(here):
    report = grid(here, STALLING, "--batch=64,128", "--workers=8")
    for cell in report["trials"]:
        truth = 270 * cell["batch_size"] / (270 * 0.074 + 12)
        assert cell["ips"] == pytest.approx(truth, rel=0.1) and cell["ips_low"] < truth < cell["ips_high"]
    assert "stalls" in codes(report)


def test_a_script_that_ends_on_prefetched_batches_is_not_ranked(here):
    (cell,) = grid(here, THREE_STEPS, "--batch=64", "--workers=2", code=1)["trials"]
    assert cell["ips"] is None and "3 steps, too few" in cell["error"]
