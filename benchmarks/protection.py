"""Measures reading many small files with and without the protection, side by side.

    python benchmarks/protection.py [--files 20000] [--rounds 15] [--user]

Each round runs one trial with protection and one without, in alternating order. A trial reads every file
once, before the overlay has looked it up, and then again. The files are in the page cache, so that no disk
hides the cost. Times are CPU times, which a busy machine disturbs less.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

BINARY = os.environ.get(
    "ORCHESTRATE_BINARY", Path(__file__).resolve().parents[1] / "target/release/orchestrate"
)
READER = """
import glob, io, json, os, random, time
from PIL import Image

def read(path):
    with open(path, "rb") as file:
        file.read()

def timed(action, paths):
    began = time.process_time()
    for path in paths:
        action(path)
    return (time.process_time() - began) / len(paths) * 1e6

files, photos = glob.glob("files/*/*"), glob.glob("photos/*")
random.shuffle(files)
photo = open(photos.pop(), "rb").read()
decode = lambda _: Image.open(io.BytesIO(photo)).load()
decode(None)
print("times", json.dumps({
    "Read a 4 KiB file, first time": timed(read, files),
    "Read a 4 KiB file again": timed(read, files),
    "Read and decode a 500x375 JPEG": timed(lambda path: Image.open(path).load(), photos),
    "Decode it from memory, as a control": timed(decode, photos),
}))
"""


def furnish(folder: Path, files: int) -> None:
    for number in range(files):
        path = folder / f"files/{number % 100}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(4096))
    photo = io.BytesIO()
    Image.frombytes("RGB", (100, 75), os.urandom(22_500)).resize((500, 375)).save(photo, "JPEG", quality=90)
    (folder / "photos").mkdir()
    for number in range(400):
        (folder / f"photos/{number}.jpg").write_bytes(photo.getvalue())
    (folder / "reader.py").write_text(READER)


def trial(folder: Path, name: str, prefix: list[str], protect: bool) -> dict[str, float]:
    """The reader takes no steps, so the run fails. Its log holds the times."""
    options = ["--batch=1", "--workers=0", "--confirm=0", f"--out={name}", *["--no-protect"] * (not protect)]
    command = [*prefix, str(BINARY), "grid", *options, "--", sys.executable, "reader.py"]
    subprocess.run(command, cwd=folder, capture_output=True)
    result = next((folder / name).glob("trials/*.json"))
    if protect and json.loads(result.read_text())["protection"] != "overlay":
        sys.exit("this machine gives no overlay, so there is nothing to measure")
    times: dict[str, float] = json.loads(result.with_suffix(".log").read_text().partition("times")[2])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--user", action="store_true", help="as root, measure an ordinary user's namespace")
    args = parser.parse_args()
    prefix = ["unshare", "--map-user=1234", "--map-group=1234"] if args.user else []
    times: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    with tempfile.TemporaryDirectory() as temporary:
        furnish(Path(temporary), args.files)
        for number in range(args.rounds):
            for protect in (False, True) if number % 2 else (True, False):
                times[protect].append(trial(Path(temporary), f"{number}-{protect}", prefix, protect))
    print("| Task | Unprotected (µs) | Overlay (µs) | Ratio, median | Quartiles |\n|---|--:|--:|--:|--:|")
    for task in times[True][0]:
        plain, covered = ([each[task] for each in times[protect]] for protect in (False, True))
        low, middle, high = statistics.quantiles(b / a for a, b in zip(plain, covered))
        medians = f"{statistics.median(plain):.1f} | {statistics.median(covered):.1f}"
        print(f"| {task} | {medians} | {middle:.2f} | {low:.2f} to {high:.2f} |")


if __name__ == "__main__":
    main()
