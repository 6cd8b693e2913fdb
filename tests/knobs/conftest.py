from cli.conftest import cache, here  # noqa: F401
