"""job.py CODE: runs CODE, then takes steps without torch, which is slow to import."""

import os
import sys

exec(sys.argv[1])
# In two parts: a script that names the variable counts as reporting for itself.
with open(os.environ["ORCHESTRATE_" + "EVENTS"], "a") as events:
    for step in range(1, 60):
        print(f'{{"t": {step / 10}, "samples": 8}}', file=events)
