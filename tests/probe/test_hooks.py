"""A module is patched once its code has run, whenever the probe asks for it."""

import importlib
import sys

import pytest

ASKS_MIDWAY = """
from orchestrate_probe.hooks import when_imported
when_imported(__name__, lambda module: setattr(module, "late", module.late + 1))
late = 1
"""


def test_a_module_that_is_still_importing_is_patched_at_its_end(tmp_path, monkeypatch, pytestconfig):
    (tmp_path / "midway.py").write_text(ASKS_MIDWAY)
    (tmp_path / "broken.py").write_text(ASKS_MIDWAY.replace("late = 1", "raise ValueError"))
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "python/probe")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.import_module("midway").late == 2
    with pytest.raises(ValueError):
        importlib.import_module("broken")
    for name in ("midway", "orchestrate_probe.hooks", "orchestrate_probe"):
        del sys.modules[name]
