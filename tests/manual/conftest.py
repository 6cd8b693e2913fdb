from cli.conftest import cache, here, nvml, nvml_library  # noqa: F401
