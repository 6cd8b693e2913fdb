"""Times the headline grid on ResNet-50, interrupted after ten trials and resumed.

`worker/photos.py DIR --count 20000` makes the photographs.
"""

from __future__ import annotations

import argparse
import signal
import subprocess
import time
from pathlib import Path

from cli import command, wait_for

GRID = "grid --batch 8..256 --workers 0..8 --model resnet50 --data"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/headline"), help="must not exist yet")
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    began = time.monotonic()
    with subprocess.Popen(command(GRID, args.photos, "--out", args.out)) as first:
        wait_for(lambda: len(list(args.out.glob("trials/*.json"))) >= 10 or first.poll() is not None, 200)
        time.sleep(2)
        first.send_signal(signal.SIGINT)
    subprocess.run(command("resume", args.out), check=True)
    print(f"wall time: {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
