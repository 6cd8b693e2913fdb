import difflib
from pathlib import Path

import pytest
from cli.conftest import cache, here, nvml, nvml_library  # noqa: F401
from snapshots.screen import Screen

EXPECTED = Path(__file__).with_name("expected")


@pytest.fixture
def screen(here, request):  # noqa: F811
    """Its `matches()` compares all that it has shown with the file that is named for the test."""
    name = request.node.name.removeprefix("test_").replace("[", "-").rstrip("]")
    path = EXPECTED / f"{name}.txt"

    def compare(text):
        if request.config.getoption("--update-snapshots"):
            path.write_text(text)
        expected = path.read_text() if path.exists() else ""
        if text != expected:
            lines = difflib.unified_diff(
                expected.splitlines(), text.splitlines(), str(path), "now", n=2, lineterm=""
            )
            hint = "If the change is meant, run `just snapshots` and read the diff."
            pytest.fail("\n".join([*lines, hint]), pytrace=False)

    return Screen(here, compare)
