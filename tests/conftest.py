# It runs only when it is named: `pytest tests/gpu`.
collect_ignore = ["gpu"]


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite tests/snapshots/expected")
