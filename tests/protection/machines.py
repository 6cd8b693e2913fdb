"""Command prefixes under which `orchestrate` meets each kind of machine. None changes the real one."""

import os
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"

ROOT = [] if os.geteuid() == 0 else ["unshare", "--map-root-user"]
WITH_OVERLAY = {
    "root": ROOT,
    "root in a container": [*ROOT, "setpriv", "--bounding-set=-sys_admin"],
    # No capabilities, but the files of whoever runs the tests, and so their Python.
    "ordinary user": ["unshare", "--map-user=1234", "--map-group=1234", "env", "USER=ordinary"],
}
LANDLOCK = [sys.executable, SCRIPTS / "refuse.py", "unshare"]
PYTHON_ONLY = [sys.executable, SCRIPTS / "refuse.py", "unshare,landlock_create_ruleset"]
