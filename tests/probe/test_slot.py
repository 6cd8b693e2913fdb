"""Which GPUs a trial gets when it names some itself. tests/cli/test_launchers.py runs real slots."""

import json
import subprocess
import sys

import pytest
from probe.harness import PROBE


@pytest.mark.parametrize(
    ("named", "given"),
    [
        ("0", "2"),
        ("1", "3"),
        ("3", "3"),
        ("0,1", "2,3"),
        ("4, 6,7", "2,3"),
        ("GPU-x", "2"),
        ("", ""),
        ("-1", "-1"),
    ],
)
def test_a_wrapper_and_a_script_stay_within_the_slot(tmp_path, named, given):
    show = "print(repr(os.environ['CUDA_VISIBLE_DEVICES']))"
    source = f"import os; {show}; os.environ.update(CUDA_VISIBLE_DEVICES={named!r}); {show}"
    variables = {
        "PYTHONPATH": str(PROBE),
        "CUDA_VISIBLE_DEVICES": named,
        "ORCHESTRATE_SCRATCH": str(tmp_path),
        "ORCHESTRATE_PROBE": json.dumps({"protect": False, "slot": {"gpus": "2,3"}}),
    }
    shown = subprocess.check_output([sys.executable, "-c", source], env=variables, text=True)
    assert shown.splitlines() == [repr(given)] * 2
