"""Starts the probe in every interpreter of a trial, then runs the `sitecustomize` that this one hides."""

import os
import sys


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    # Other copies of the probe are passed over too, or two of them would call each other for ever.
    elsewhere = [
        entry
        for entry in sys.path
        if os.path.realpath(entry) != here and not os.path.isdir(os.path.join(entry, "orchestrate_probe"))
    ]
    for finder in sys.meta_path:
        spec = finder.find_spec(__name__, elsewhere) if hasattr(finder, "find_spec") else None
        if spec is not None and spec.loader is not None:
            from importlib.util import module_from_spec

            sys.modules[__name__] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return


try:
    if "ORCHESTRATE_PROBE" in os.environ:
        from orchestrate_probe.startup import start

        start()
finally:
    _run_hidden_sitecustomize()
