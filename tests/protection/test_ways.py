"""However a trial saves or cleans up, the real files stay as they were."""

import subprocess
import sys

import pytest
from cli.driver import words_of
from protection.jobs import ONE, files_of, log_of, python
from protection.machines import LANDLOCK, PYTHON_ONLY, SCRIPTS, WITH_OVERLAY
from protection.scripts import ways


def outcomes(output):
    return [line for line in output.splitlines() if line.startswith("way:")]


@pytest.fixture(scope="module")
def unprotected(tmp_path_factory):
    """What each way leaves in its folder, in a plain run."""
    base = tmp_path_factory.mktemp("plain")
    ways.furnish(base)
    code = f"import sys; sys.path.append('{SCRIPTS}'); import ways; ways.try_all()"
    lines = outcomes(subprocess.check_output([sys.executable, "-c", code], cwd=base / "project", text=True))
    assert len(lines) == len(ways.WAYS)
    assert not [line for line in lines if "failed:" in line or line.endswith("nothing")]
    return lines


def try_ways(here, machine, which):
    ways.furnish(here.path)
    before, project = files_of(here.path), here.path / "project"
    result = here.run(*ONE, *python(f"import ways; ways.try_all(ways.{which})"), wrapper=machine, cwd=project)
    assert files_of(here.path) == before
    return outcomes(log_of(project)), words_of(result)


@pytest.mark.parametrize("machine", WITH_OVERLAY)
def test_under_the_overlay_every_way_works_and_harms_nothing(here, unprotected, machine):
    seen, words = try_ways(here, WITH_OVERLAY[machine], "WAYS")
    assert seen == unprotected
    assert "Your files are untouched" in words and "warning" not in words


def test_under_landlock_no_way_harms_a_file_and_pythons_own_still_work(here, unprotected):
    # Landlock has no say over modes.
    seen, words = try_ways(here, LANDLOCK, "WAYS.keys() - {'chmod 400 best.pt'}")
    assert seen[-len(ways.PYTHON) :] == unprotected[-len(ways.PYTHON) :]
    assert "untouched" not in words


def test_with_the_python_guard_alone_pythons_own_ways_work_and_harm_nothing(here, unprotected):
    seen, words = try_ways(here, PYTHON_ONLY, "PYTHON")
    assert seen == unprotected[-len(ways.PYTHON) :]
    assert "untouched" not in words
