"""A cache that the script builds in its set-up is kept whole or not at all, and an output never is."""

import textwrap

import pytest
from guard.harness import TINY_TORCH

PRELUDE = """
import os, shutil, torch
from pathlib import Path

def write(*names):
    for name in names:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        Path(name).write_text("whole")
"""


def training_after(set_up):
    return PRELUDE + textwrap.dedent(set_up) + "\ntorch.autograd.backward()\n"


@pytest.fixture(autouse=True)
def data_and_torch(project):
    project.module("torch", TINY_TORCH)
    project.write({"data/0.jpg": "", "old.txt": ""})


@pytest.mark.parametrize(
    ("looked_for", "files"),
    [
        ("index.pkl", ["index.pkl"]),
        ("data/train.pt", ["data/train.pt", "data/labels.txt"]),
        ("cache", ["cache/a/0.bin", "cache/meta.json"]),
        ("built.done", ["x.npy", "y.npy", "built.done"]),
    ],
)
def test_a_cache_is_built_once(project, looked_for, files):
    script = training_after(f"""
        if not Path({looked_for!r}).exists():
            print("built")
            write(*{files!r})
        write("output/args.yaml", "train.log")
    """)
    assert [project.run(script), project.run(script)] == ["built\n", ""]
    new = {name for name, (_, detail) in project.snapshot().items() if detail} - {"data/0.jpg", "old.txt"}
    assert new == set(files)
    assert all((project.folder / name).read_text() == "whole" for name in files)


@pytest.mark.parametrize(
    "set_up",
    [
        "write('index.pkl')",
        "os.path.exists('train.lock') or write('train.lock', 'split.npy')",
        "os.path.exists('last.pt') or write('last.pt')",
        "os.path.exists('data/model.pkl') or write('data/model.pkl')",
        "os.path.exists('trial_a') or write('trial_a/split.npy')",
        "os.path.exists('out/vocab.pkl') or write('out/vocab.pkl')",
        "os.makedirs('features/a'); shutil.copy('old.txt', 'features/a/data.txt')",
        "Path('features/a').mkdir(parents=True); write('features/a/x.npy')",
        "os.path.exists('x.npy') or write('x.npy', 'perhaps_part_of_it.txt')",
        "os.path.exists('x.npy') or write('x.npy', 'old.txt')",
        "os.path.exists('cache') or write('cache/a'); still_open = open('cache/b', 'w')",
        "os.path.exists('cache') or write('cache/a'); open('cache/b', 'a').close()",
        "torch.autograd.backward(); os.path.exists('x.npy') or write('x.npy')",
    ],
)
def test_anything_doubtful_is_not_kept(project, set_up):
    before = project.snapshot()
    project.run(training_after(set_up))
    assert project.snapshot() == before


def test_a_kill_between_two_files_of_a_cache_leaves_neither(project):
    before = project.snapshot()
    project.run_and_kill(
        training_after("""
            if not os.path.exists("cache"):
                write("cache/first")
                print("now", flush=True)
                input()
                write("cache/second")
        """)
    )
    assert project.snapshot() == before


def test_a_kept_cache_is_safe_from_the_rest_of_its_trial(project):
    script = training_after("os.path.exists('index.pkl') or write('index.pkl')")
    project.run(script + "open('index.pkl', 'w').close(); assert Path('index.pkl').read_text() == ''")
    assert (project.folder / "index.pkl").read_text() == "whole"
    assert "index.pkl" in project.events("warning")[0]["message"]
