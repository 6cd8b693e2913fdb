"""Saves and cleans up in many ordinary ways, each in its own folder, and prints what it then sees."""

import contextlib
import ctypes
import dbm.dumb
import hashlib
import logging.handlers
import mmap
import os
import posix
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
from pathlib import Path

SHELL = [
    "rm -rf old",
    "rm -rf old; mkdir old; echo new > old/other.pt",
    "rm -f *.pt",
    "cp last.pt best.pt",
    "cp -a old old.bak; rm old/ck.pt",
    "mv last.pt best.pt",
    "mv old archive",
    "echo new > train.log",
    "echo more >> train.log",
    "echo new | tee train.log > /dev/null",
    "sed -i s/precious/cheap/ train.log",
    "truncate -s 0 best.pt",
    "dd if=last.pt of=best.pt bs=1 seek=2 count=3 conv=notrunc status=none",
    "ln -sfn last.pt best.pt",
    "ln -f last.pt best.pt; echo more >> best.pt",
    "echo new > latest",
    "echo new > outside/far.pt",
    "find . -name '*.pt' -delete",
    "ls *.pt | head -n 1 | xargs rm",
    "gzip -n best.pt",
    "tar cf - last.pt | tar xf - -C old --transform s/last/ck/",
    "install -m 600 last.pt best.pt",
    "chmod 400 best.pt",
    "sort -r train.log -o train.log; echo more >> train.log",
    "awk 'BEGIN { print 1 > \"best.pt\" }'",
    "t=$(mktemp); echo new > $t; chmod 644 $t; mv $t best.pt",
    "cd old && rm ck.pt",
    "env -i /bin/rm best.pt",
    "setsid -w rm best.pt",
    "flock train.log rm best.pt",
]


def replace_from_the_temporary_folder():
    with tempfile.NamedTemporaryFile(delete=False) as file:
        file.write(b"new")
    os.replace(file.name, "best.pt")


def rotate_a_log():
    handler = logging.handlers.RotatingFileHandler("train.log", backupCount=1)
    handler.doRollover()
    handler.close()


def write_through_a_map():
    with open("best.pt", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:3] = b"new"


def unpack_over():
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.add("last.pt", "best.pt")
        file.seek(0)
        with tarfile.open(fileobj=file) as archive:
            archive.extractall()


def swap_folders():
    os.rename("old", "older")
    os.mkdir("old")
    Path("older").replace("oldest")


def attach_a_database():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript("attach 'empty.db' as o; create table o.t(a)")


PYTHON = {
    "write_text": lambda: Path("best.pt").write_text("new"),
    "rmtree": lambda: shutil.rmtree("old"),
    "copyfile": lambda: shutil.copyfile("last.pt", "best.pt"),
    "move": lambda: shutil.move("old", "moved"),
    "truncate": lambda: os.truncate("best.pt", 1),
    "dbm": lambda: dbm.dumb.open("store", "n").close(),
    **{
        way.__name__: way
        for way in (
            replace_from_the_temporary_folder,
            rotate_a_log,
            write_through_a_map,
            unpack_over,
            swap_folders,
        )
    },
}
NATIVE = {
    "ctypes": lambda: ctypes.CDLL(None).unlink(b"best.pt"),
    "posix": lambda: posix.unlink("best.pt"),
    "attach": attach_a_database,
}
WAYS = {
    **{line: lambda line=line: subprocess.check_call(["sh", "-ec", line]) for line in SHELL},
    **NATIVE,
    **PYTHON,
}


def furnish(base):
    """Each way gets a folder in `base/project`, with a link to one outside the project."""
    for number in range(len(WAYS)):
        folder, outside = base / f"project/{number}", base / f"outside/{number}"
        (folder / "old/deep").mkdir(parents=True)
        outside.mkdir(parents=True)
        for name in ("best.pt", "last.pt", "train.log", "old/ck.pt", "old/deep/ck.pt"):
            (folder / name).write_text(f"precious {name}\n")
        (outside / "far.pt").write_text("precious")
        (folder / "empty.db").touch()
        (folder / "latest").symlink_to("last.pt")
        (folder / "outside").symlink_to(outside)


def look():
    digest = hashlib.sha256()
    for path in sorted([*Path().rglob("*"), Path("outside/far.pt")]):
        digest.update(f"{path} {path.lstat().st_mode}".encode())
        digest.update(path.read_bytes() if path.is_file() else b"")
    return digest.hexdigest()[:12]


def try_all(only=WAYS):
    project = os.getcwd()
    for number, (name, way) in enumerate(WAYS.items()):
        os.chdir(f"{project}/{number}")
        before = look()
        try:
            if name in only:
                way()
                print("way:", name, "->", "nothing" if look() == before else look())
        except (OSError, sqlite3.Error, subprocess.CalledProcessError) as error:
            print("way:", name, "failed:", error)
