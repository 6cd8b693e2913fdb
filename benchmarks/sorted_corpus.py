"""How close a trial's rate comes to that of a whole inference job whose corpus is sorted by length.

The job's model sleeps for as long as its padded batch would take, so the figures are those of the method.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from cli import command, trials

TARGET = 0.1
JOB = """
import json, random, sys, time, torch
random.seed(int(sys.argv[2]))
lengths = sorted((min(512, 1 + int(random.lognormvariate(4, 0.8))) for _ in range(20000)), reverse=True)
model, ends = torch.nn.Identity(), [time.monotonic()]
with torch.no_grad():
    for batch in torch.utils.data.DataLoader(lengths, batch_size=int(sys.argv[1])):
        time.sleep(0.01 + 2e-5 * len(batch) * int(model(batch).max()))
        ends.append(time.monotonic())
first = [end for end in ends if end < ends[0] + 5]
early = (len(first) - 1) * int(sys.argv[1]) / (first[-1] - first[0])
print(json.dumps([len(lengths) / (ends[-1] - ends[0]), early]))
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = str(parser.parse_args().seed)
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")
        script.write_text(JOB)
        for batch in ("16", "64", "256"):
            job, out = [sys.executable, str(script), batch, seed], Path(folder, batch)
            whole, early = json.loads(subprocess.check_output(job))
            grid = command(f"grid --batch {batch} --workers 0 --confirm 0", "--out", out, "--", *job)
            subprocess.run(grid, check=True, capture_output=True, cwd=folder)
            errors.append(trials(out)[0]["ips"] / whole - 1)
            print(f"batch {batch}: the whole job gives {whole:.0f} samples/s", end="; ")
            print(f"its first 5 s {early / whole - 1:+.0%}; the trial {errors[-1]:+.1%}", flush=True)
    return int(max(map(abs, errors)) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
