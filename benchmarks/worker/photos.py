"""Writes an ImageNet-style folder of JPEG files, cut from the photographs that scikit-image ships.

Each photograph is one class, so a model can learn the set. Nothing is downloaded.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import multiprocessing
import os
import random
import sys
from pathlib import Path

from PIL import Image

PHOTOGRAPHS = {
    "skimage": [
        "data/astronaut.png",
        "data/chelsea.png",
        "data/coffee.png",
        "data/hubble_deep_field.jpg",
        "data/ihc.png",
        "data/motorcycle_left.png",
        "data/retina.jpg",
        "data/rocket.jpg",
    ],
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
}


def sources() -> list[Path]:
    """The photographs of whichever packages are installed, found without their slow imports."""
    found = []
    for package, names in PHOTOGRAPHS.items():
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            found += [Path(spec.origin).parent / name for name in names]
    return [path for path in found if path.is_file()]


@functools.cache
def enlarged(source: Path) -> Image.Image:
    """The photograph, scaled once to hold any cut."""
    photo = Image.open(source).convert("RGB")
    scale = 560 / min(photo.size)
    return photo.resize((round(photo.width * scale), round(photo.height * scale)), Image.Resampling.LANCZOS)


def cut(job: tuple[Path, Path, int]) -> None:
    source, target, seed = job
    rng = random.Random(seed)
    photo = enlarged(source)
    short = rng.randint(335, 415)
    width, height = (short, 500) if rng.random() < 0.25 else (500, short)
    left, top = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
    piece = photo.crop((left, top, left + width, top + height))
    if rng.random() < 0.5:
        piece = piece.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    piece.save(target, quality=rng.randint(88, 96))


def write(folder: Path, count: int, first_seed: int = 0) -> None:
    photos = sources()
    if not photos:
        sys.exit("error: no photographs found\nhint: pip install scikit-image")
    jobs = []
    for label, source in enumerate(photos[:count]):
        (folder / source.stem).mkdir(parents=True, exist_ok=True)
        numbers = range(label, count, len(photos))
        jobs += [(source, folder / source.stem / f"{n:07}.jpg", first_seed + n) for n in numbers]
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(cut, jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=20_000, help="files to write (default: %(default)s)")
    parser.add_argument("--val", type=int, metavar="N", help="write train/, and val/ with N more files")
    args = parser.parse_args()
    if args.count < 1 or (args.val is not None and args.val < 1):
        parser.error("--count and --val must be at least 1")
    if args.val:
        write(args.folder / "train", args.count)
        write(args.folder / "val", args.val, first_seed=args.count)
    else:
        write(args.folder, args.count)
    print(f"wrote {args.count + (args.val or 0)} files to {args.folder}", file=sys.stderr)


if __name__ == "__main__":
    main()
