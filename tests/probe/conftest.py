"""Fork servers that the probe's tests share, so that torch is imported once and not once a test."""

import pytest
from cli.driver import OLDEST_PYTHON
from probe.harness import SCRIPTS, Server


def serving(folders, script, **arguments):
    server = Server(folders.mktemp("served"), [script], **arguments)
    assert server.greeting == {"ready": True}
    yield server
    server.close()


@pytest.fixture(scope="session")
def torch_server(tmp_path_factory):
    yield from serving(tmp_path_factory, SCRIPTS / "toy.py")


@pytest.fixture(scope="session")
def oldest_server(tmp_path_factory):
    assert OLDEST_PYTHON.exists(), (
        f"no {OLDEST_PYTHON}: set ORCHESTRATE_TEST_OLD_PYTHON to Python 3.9 with torch 2.0"
    )
    yield from serving(tmp_path_factory, SCRIPTS / "toy.py", python=OLDEST_PYTHON)


@pytest.fixture(scope="session")
def framework_server(tmp_path_factory):
    yield from serving(tmp_path_factory, SCRIPTS / "frameworks.py")


@pytest.fixture(params=["torch_server", "oldest_server"], ids=["newest", "oldest"])
def probe(request):
    """Runs the test on the development torch, and on the oldest Python and torch that are supported."""
    return request.getfixturevalue(request.param)
