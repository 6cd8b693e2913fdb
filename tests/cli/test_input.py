"""Options and config files as people write them."""

import json
import sys

import pytest
from cli.driver import FAKE_TRIAL, by_cell, fake

CLEAN = 'batch = "8..16"\nworkers = "0..1"\nconfirm = 0\n'
CELLS = {(8, 0), (8, 1), (16, 0), (16, 1)}


@pytest.mark.parametrize(
    "config",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b'batch_size = [16, 8, 8]\nnum_workers = "0 1"\nno-prune = true\ntimeout = 90',
        b"Batch = '8-16' # doubles\nnum-workers = ['0..=1']\nmax_vram = 0.8",
    ],
)
def test_a_config_in_any_usual_form_gives_the_same_grid(here, config):
    (here.path / "orchestrate.toml").write_bytes(config)
    assert set(by_cell(here.json("grid", *fake()))) == CELLS


def test_flags_win_and_paths_are_relative_to_the_config(here):
    folder = here.path / "mes réglages"
    folder.mkdir()
    (folder / "un essai.py").write_text(FAKE_TRIAL.read_text())
    command = json.dumps([sys.executable, "un essai.py", "steps()"])
    (folder / "job.toml").write_text(f'{CLEAN}out = "résultats d\'hier"\ncommand = {command}')
    report = here.json("grid", "--config", "mes réglages/job.toml", "--workers", "3")
    assert set(by_cell(report)) == {(8, 3), (16, 3)} and report["run_dir"] == str(folder / "résultats d'hier")
    assert here.json("resume", report["run_dir"], cwd="/") == report


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("confirm = 0\nwokers = 4", ["line 2", "unknown key `wokers`", "did you mean `workers`"]),
        ("\n\nbatch = 8..256", ["line 3", "quotes"]),
        ('batch = "256..8"', ["line 1", "backwards"]),
        ("workers = 1\nnum_workers = 2", ["line 2", "same option"]),
        ("no_prune = 3", ["true or false"]),
        ('format = "yaml"', ["`format`", "yaml"]),
        ("[grid]\nbatch = 8", ["top of the file"]),
        ("#" * 2_000_000, ["1 MiB"]),
    ],
    ids=range(8),
)
def test_a_bad_config_is_told_its_place_and_cause(here, config, said):
    (here.path / "job.toml").write_text(config)
    stderr = here.run("grid", "--config=job.toml", *fake(), code=2).stderr
    assert all(words in stderr for words in ["job.toml", *said]), stderr
    assert not (here.path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["grid", "--batch", "0..8"], "at least 1"),
        (["grid", "--workers", "-1"], "whole number"),
        (["grid", "--batch=1..5000:1", "--workers=0..99"], "500,000 settings"),
        (["grid", "--timeout=soon"], "90s"),
        (["grid", "--config=/dev/zero"], "1 MiB"),
        (["grid", "--config=none.toml"], "none.toml"),
        (["grid", "--out=/dev/null/x", "--", "true"], "/dev/null/x"),
        (["grid", "--effective-batch=9", "--batch=2,4"], "divides"),
        (["validate", "--effective-batch=8", "--batch=8", "--max-batch=3"], "--max-batch 3"),
        (["grid", "--", "true", "{bacth}"], "did you mean {batch}"),
        (["grid", "--axis=precision=a,b", "--", "true"], "{precision}"),
        (["grid", "--axis=prefetch=0", "--", "true"], "from 1"),
        (["grid", "--model=gpt", "--", "true"], "built-in worker"),
        (["tune", "python", "train.py"], "write `-- python`"),
        (["resume"], "no run"),
        (["resume", "one", "--out=other"], "cannot be used with"),
        (["report", "."], "not a run folder"),
    ],
)
def test_bad_usage_exits_2_before_anything_runs(here, arguments, said):
    assert said in here.run(*arguments, code=2).stderr
    assert not (here.path / "runs").exists()


def test_help_fits_a_screen_has_an_example_and_leaves_no_option_unnamed(here):
    here.env["COLUMNS"] = "100"
    listed = here.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    for command in {line.split()[0] for line in listed.splitlines()} - {"help"}:
        shown = here.run(command, "--help").stdout
        assert len(shown.splitlines()) <= 40 and "Example" in shown, shown
        assert "Example" in here.run(command, "--help-all").stdout
    assert "--no-prune" in here.run("grid", "--help").stdout
    assert "rules out" in here.run("grid", "--help-all").stdout
