"""What a person at the terminal sees: one screen that starts with the answer, and what goes on meanwhile."""

import fcntl
import pty
import re
import shutil
import struct
import termios

import pytest
from cli.driver import ROOT, fake, shown_by
from release.stored import unpack


def on_a_screen(here, rows, columns, *args):
    """The lines as a terminal of that size wraps them."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    process = here.start(*args, stdout=theirs, env={**here.env, "NO_COLOR": "1"})
    lines = shown_by(process, ours, theirs).splitlines()
    return [line[at : at + columns] for line in lines for at in range(0, len(line) or 1, columns)]


@pytest.mark.parametrize(("rows", "columns", "has_grid"), [(24, 80, True), (20, 62, False)])
def test_the_grid_gives_way_before_the_verdict_leaves_the_screen(here, rows, columns, has_grid):
    unpack("tune", here.path)
    lines = on_a_screen(here, rows, columns, "report", "out")
    assert lines[0].startswith("Best: batch 64, 3 workers") and len(lines) <= rows - 2
    assert ("Samples/s by batch and workers" in lines) == has_grid
    assert lines[-1].endswith("orchestrate report out --details")


def test_a_tall_grid_is_shown_whole(here):
    table = here.run("grid", "--batch=1..14:1", "--workers=0", "--confirm=0", *fake("steps(b)")).stdout
    grid = table.partition("Samples/s by batch and workers\n")[2].partition("\n\n")[0]
    assert re.findall(r"^ *(\d+) ", grid, re.M) == [str(batch) for batch in range(1, 15)]


@pytest.mark.first
def test_a_log_is_told_what_goes_on_and_whose_the_slow_start_is(here):
    job = fake("time.sleep(16); steps(100, pace=0.02)")
    said = here.run("grid", "--batch=8", "--workers=0", "--confirm=0", *job).stderr
    assert re.search(r"after \d+ s: batch 8, 0 workers: your script is starting, with no step yet", said)
    assert re.search(r"your script took \d+ s to its first step\. That is its own start-up\.", said)


def test_a_cropped_grid_keeps_the_best_yours_and_the_fastest(here):
    shutil.copytree(ROOT / "tests/fixtures/scouted", here.path / "out")
    grid = here.run("report", "out").stdout.partition("as a share of the best, around it\n")[2]
    assert re.findall(r"^ *(\d+) ", grid, re.M) == ["32", "192", "256"]
