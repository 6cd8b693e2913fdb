import tempfile
from pathlib import Path

import pytest
from guard.harness import Project


@pytest.fixture
def project():
    # pytest's own folders have paths too long for a socket.
    with tempfile.TemporaryDirectory() as base:
        yield Project(Path(base).resolve())
