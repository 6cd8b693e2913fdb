"""Any program can report its own steps, by appending a line for each to the events file.

orchestrate grid --batch 8..256 --workers 0 -- python examples/events.py
"""

import hashlib
import json
import os
import sys
import time

batch = int(os.environ["ORCHESTRATE_BATCH"])
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
start = time.monotonic()

with open(os.environ["ORCHESTRATE_EVENTS"], "a", buffering=1) as events:
    for _ in range(steps):
        hashlib.sha256(bytes(1_000_000 + 50_000 * batch))  # Your training step goes here.
        events.write(json.dumps({"t": time.monotonic() - start, "samples": batch}) + "\n")
