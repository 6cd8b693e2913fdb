"""The fork server's entry point. Only a trial gets past `serve`, and it then runs the script."""

import os
import sys

# `-m` put the working folder first, where the user's modules could stand in for those of the server.
if sys.path[0] == os.getcwd() and not os.path.isdir("orchestrate_probe"):
    del sys.path[0]

from .script import run  # noqa: E402
from .serve import serve  # noqa: E402

run(serve(sys.argv[1:]))
