import os

import pytest

# It runs only when it is named: `pytest tests/gpu`.
collect_ignore = ["gpu"]

# Tests share the cores, and torch's idle threads would otherwise spin on them.
os.environ["OMP_WAIT_POLICY"] = "passive"

SERVERS = ["framework_server", "torch_server", "oldest_server"]


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite tests/snapshots/expected")


def shared_set_up(item):
    """The module's fixture or the fork server that the test needs, as these take seconds to start."""
    fixtures = item._fixtureinfo.name2fixturedefs.values()
    if any(versions[-1].scope == "module" for versions in fixtures):
        return f"{item.path.parent.name}-{item.path.stem}"
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
    return next((name for name in SERVERS if name in [*item.fixturenames, *parameters]), None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In a parallel run, tests that share a set-up share a process, and what takes long starts early."""
    for item in items:
        if group := shared_set_up(item):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("first", "xdist_group")])
