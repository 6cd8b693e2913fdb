"""Makes random changes below the folders 0, 1, 2..., and prints each outcome and all that it then sees."""

import glob
import io
import os
import random
import shutil
import sys
from pathlib import Path

NAMES = ["a", "b", "d", "e", "link", "folder_link", "new"]


def write(path, mode, text="x"):
    with open(path, mode) as file:
        file.write(text)


def raw(path, flags):
    fd = os.open(path, flags, 0o644)
    os.write(fd, b"raw")
    os.close(fd)


def file_io(path):
    with io.FileIO(path, "w") as file:
        file.write(b"io")


def by_descriptor(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        if os.path.isfile(path):
            os.fchmod(fd, 0o640)
        else:
            os.unlink("a", dir_fd=fd)
    finally:
        os.close(fd)


def from_inside(path):
    home = os.getcwd()
    os.chdir(path)
    try:
        write("b", "a")
        return os.path.relpath(os.getcwd(), home), sorted(os.listdir()), sorted(os.listdir(".."))
    finally:
        os.chdir(home)


CHANGES = [
    lambda p, q: write(p, "w", q),
    lambda p, q: write(os.fsencode(p), "a"),
    lambda p, q: write(os.path.abspath(p), "r+"),
    lambda p, q: write(p, "x"),
    lambda p, q: Path(p).write_text(q),
    lambda p, q: Path(p).touch(),
    lambda p, q: Path(p).unlink(),
    lambda p, q: Path(p).replace(q),
    lambda p, q: Path(p).mkdir(),
    lambda p, q: raw(p, os.O_WRONLY | os.O_TRUNC),
    lambda p, q: raw(p, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW),
    lambda p, q: file_io(p),
    lambda p, q: os.truncate(p, 1),
    lambda p, q: os.makedirs(p),
    lambda p, q: os.remove(p),
    lambda p, q: os.rmdir(p),
    lambda p, q: os.rename(p, q),
    lambda p, q: os.symlink(os.path.basename(q), p),
    lambda p, q: os.chmod(p, 0o600) if os.path.isfile(p) else None,
    lambda p, q: shutil.rmtree(p),
    lambda p, q: shutil.copy2(p, q),
    lambda p, q: shutil.move(p, q),
    lambda p, q: None if q.startswith(p) else shutil.copytree(p, q, symlinks=True),
    lambda p, q: by_descriptor(p),
    lambda p, q: from_inside(p),
]


def world(folder="."):
    seen = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_symlink():
            seen.append((entry.path, os.readlink(entry), entry.is_file() and Path(entry).read_text()))
        elif entry.is_dir():
            seen.append((entry.path, world(entry.path)))
        else:
            seen.append((entry.path, Path(entry).read_text(), entry.stat().st_mode, os.path.getsize(entry)))
    return seen


def outcome(function, *args):
    try:
        return function(*args)
    except OSError:
        return "failed"


for seed in range(int(sys.argv[1])):
    os.chdir(str(seed))
    chance = random.Random(seed)
    for _ in range(30):
        p, q = ("/".join(chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3]))) for _ in range(2))
        change = chance.randrange(len(CHANGES))
        print(seed, change, p, q, outcome(CHANGES[change], p, q), outcome(world))
        print([os.path.exists(f"{folder}/{name}") for folder in (".", "d", "folder_link") for name in NAMES])
    print(sorted(glob.glob("*/*")), sorted(map(str, Path().rglob("a"))))
    os.chdir("..")
