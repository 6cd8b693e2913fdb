"""Trials run through the knob, so that a wrong one shows, and so does all that hangs on the right one."""

import subprocess
import sys
import textwrap

import pytest
from cli.driver import BINARY, OLDEST_PYTHON, best, by_cell, codes, fake
from knobs.answer import apply
from protection.machines import LANDLOCK

START = """
import argparse, sys, time, torch
from torch.utils.data import DataLoader
data, model = torch.ones(100_000, 4), torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
def fit(batches):
    for batch in batches:
        time.sleep(0.05)
        model(batch).mean().backward()
        optimizer.step()
"""
FIRST_LINE = START.count("\n") + 1
# Batches eight times apart, so that the larger wins on any machine.
GRID = [
    "grid",
    "--batch=4,32",
    "--workers=0",
    "--warmup-steps=2",
    "--measure-steps=20",
    "--confirm=1",
    "--no-checks",
    "--out=out",
]


@pytest.fixture
def train(here):
    here.env["OMP_NUM_THREADS"] = "1"

    def write(source):
        (here.path / "train.py").write_text(START + textwrap.dedent(source).lstrip())
        return ["--", str(OLDEST_PYTHON), "train.py"]

    return write


def discarded(here):
    return [trial for trial in here.trials() if trial.get("discarded")]


def test_a_second_loader_keeps_its_ratio(here, train):
    command = train("""
        size = 4
        pairs = zip(DataLoader(data, size, shuffle=True), DataLoader(data, 3 * size, shuffle=True))
        fit(torch.cat(pair) if len(pair[1]) < 96 else sys.exit("CUDA out of memory.") for pair in pairs)
    """)
    report = here.json(*GRID, *command)
    assert (best(report), by_cell(report)[32, 0]["cause"]) == ((4, 0), "gpu_oom")
    assert (report["verdict"], report["changes"]) == ("keep", [])
    assert "Use:" not in here.run("report", "out").stdout


@pytest.mark.parametrize("machine", [[], LANDLOCK], ids=["by a mount", "through the probe"])
def test_a_shape_follows_its_constant_and_the_file_stays_as_it_is(here, train, machine):
    command = train("SIZE = 2\t# of a batch\nfit(x.view(SIZE, 4) for x in DataLoader(data, SIZE))")
    before = (here.path / "train.py").read_text()
    table = here.run(*GRID, "--no-fork", *command, wrapper=machine).stdout
    report = here.json("report", "out")
    assert report["changes"] == [{"where": f"train.py:{FIRST_LINE}", "name": "SIZE", "from": 2, "to": 32}]
    assert [trial["cause"] for trial in discarded(here)] == ["crash"] and report["diverted"] == []
    assert (here.path / "train.py").read_text() == before
    apply(table, command, here.path)
    assert (here.path / "train.py").read_text() == before.replace("SIZE = 2", "SIZE = 32")


def test_a_knob_that_does_not_take_gives_way_to_the_next(here, train):
    command = train("""
        parser = argparse.ArgumentParser()
        parser.add_argument("--batch", default=2, type=int)
        args = parser.parse_args()
        args.batch = 2
        fit(DataLoader(data, args.batch))
    """)
    done = here.run(*GRID, *command)
    assert "changing --batch did not give that" in done.stderr and len(discarded(here)) == 1
    assert "\n-args.batch = 2\n+args.batch = 32" in done.stdout


def test_a_wrapper_is_edited_and_secrets_stay_masked(here, train):
    _, python, script = train("fit(DataLoader(data, int(sys.argv[2])))")
    (here.path / "run it.sh").write_text(f"{python} {script} --bs 2 --password=hunter2hunter2")
    report = here.json(*GRID, "--", "bash", "run it.sh")
    assert report["changes"] == [{"where": "run it.sh:1", "name": "--bs", "from": 2, "to": 32}]
    assert "by hand" in report["paste"] and "--bs 32 --password=***" in report["paste"]
    assert not any("hunter2" in path.read_text() for path in here.trial_files())


def test_a_file_outside_the_folder_and_without_a_last_newline_is_patched(here, train, tmp_path_factory):
    config = tmp_path_factory.mktemp("with space") / "job.json"
    config.write_text('{"n": 2}')
    command = train("import json\nfit(DataLoader(data, json.load(open(sys.argv[1]))['n']))")
    paste = here.json(*GRID, *command, config)["paste"]
    assert "`patch -p0 -d /`" in paste
    subprocess.run(["patch", "-p0", "-d", "/"], input=paste + "\n", text=True, check=True)
    assert config.read_text() == '{"n": 32}'


def test_a_script_with_no_loader_is_tuned_through_a_knob_named_for_its_batch(here, train):
    report = here.json(*GRID, *train("batch_size = 2\nfit(iter(lambda: data[:batch_size], None))"))
    assert report["changes"] == [
        {"where": f"train.py:{FIRST_LINE}", "name": "batch_size", "from": 2, "to": 32}
    ]
    assert report["paste"].endswith("+batch_size = 32")


def test_a_model_that_takes_only_tens_gets_multiples_of_its_own_batch(here, train):
    command = train("""
        model.register_forward_pre_hook(lambda _, given: given[0].view(-1, 10, 4))
        batch_size = 10
        fit(iter(lambda: data[:batch_size], None))
    """)
    report = here.json("tune", "--batch=16,128", "--no-checks", *command)
    assert [(it["name"], it["to"]) for it in report["changes"]] == [("batch_size", 120)]


def test_the_range_reaches_past_an_own_batch_that_lies_beyond_it(here, train):
    command = train("batch_size = 10_000\nfit(iter(lambda: data[:batch_size], None))")
    assert best(here.json("tune", "--no-checks", *command))[0] > 10_000


def test_inference_with_no_loader_is_tuned_through_its_flag(here):
    (here.path / "embed.py").write_text(
        textwrap.dedent("""
            import sys, time, torch
            model, rows, size = torch.nn.Linear(4, 1).eval(), torch.ones(100_000, 4), int(sys.argv[2])
            for at in range(0, len(rows), size):
                time.sleep(0.05)
                model(rows[at : at + size])
        """)
    )
    report = here.json(*GRID, "--", OLDEST_PYTHON, "embed.py", "--batch-size", "2")
    assert report["changes"] == [{"where": "command", "name": "--batch-size", "from": 2, "to": 32}]


def test_the_diff_of_a_file_with_windows_line_ends_applies(here, train):
    command = train("size = 2\nfit(DataLoader(data, size))")
    script = here.path / "train.py"
    script.write_bytes(before := script.read_bytes().replace(b"\n", b"\r\n"))
    here.run(*GRID, *command)
    subprocess.run(f"{BINARY} report out | patch -p0", shell=True, cwd=here.path, env=here.env, check=True)
    assert script.read_bytes() == before.replace(b"size = 2", b"size = 32")


def test_without_a_knob_the_answer_says_what_was_changed_and_where(here, train):
    report = here.json(*GRID, *train("build = eval('lambda: DataLoader(data, 2)')\nfit(build())"))
    assert report["paste"].endswith(f"batch_size=32, num_workers=0)  # at train.py:{FIRST_LINE + 1}")
    assert "knob_not_proved" in codes(report)


def test_a_scout_leaves_out_no_workers_where_that_is_an_error(here, train):
    command = train("fit(DataLoader(data, 2, num_workers=2, persistent_workers=True))")
    report = here.json("tune", "--batch=4,32", "--workers=0,1", "--no-checks", "--out=out", *command)
    assert best(report)[1] == 1


def test_a_search_cell_by_cell_leaves_out_no_workers_where_a_later_loader_needs_them(here, train):
    command = train("""
        workers = 1
        fit(DataLoader(data, batch_sampler=[[0, 1]] * 100_000, num_workers=workers))
        DataLoader(data, num_workers=workers, persistent_workers=True)
    """)
    report = here.json("tune", "--batch=2", "--workers=0..2", "--no-checks", "--out=out", *command)
    assert {cell["num_workers"] for cell in report["trials"]} <= {1, 2} and best(report)


def test_no_workers_is_never_printed_as_an_edit_that_would_be_an_error(here, train):
    command = train("fit(DataLoader(data, 2, num_workers=2, persistent_workers=True))")
    *diff, loader = here.json(*GRID, *command)["paste"].splitlines()
    assert "+fit(DataLoader(data, 32, num_workers=2, persistent_workers=True))" in diff
    assert loader.startswith("DataLoader(..., num_workers=0, persistent_workers=False, prefetch_factor=None)")


def test_an_accumulation_without_a_knob_stays_and_the_effective_batch_is_true(here, train):
    command = train("""
        for number, batch in enumerate(DataLoader(data, 2)):
            time.sleep(0.05)
            model(batch).mean().backward()
            if number % 2 == 1:
                optimizer.step()
    """)
    report = here.json("tune", "--batch=4,32", "--workers=0", "--no-checks", *command)
    assert (best(report), report["effective_batch"]) == ((32, 0), {"from": 4, "to": 64})


def test_a_knob_that_stays_as_it_is_is_no_change(here, train):
    report = here.json(*GRID, *train("fit(DataLoader(data, int(sys.argv[1])))"), "{batch}")
    assert [change["name"] for change in report["changes"]] == ["{batch}"]
    assert report["paste"] == f"{OLDEST_PYTHON} train.py 32"


def test_a_placeholder_is_a_change_of_the_command(here):
    report = here.json(
        "grid", "--batch=4,32", "--workers=0", "--baseline=4,0", *fake("steps(b)"), "--bs={batch}"
    )
    assert report["changes"] == [{"where": "command", "name": "--bs", "from": 4, "to": 32}]
    assert report["paste"].endswith("--bs=32") and sys.executable in report["paste"]
