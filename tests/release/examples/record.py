"""A benchmark that times itself can write its result to `{output}` and exit.

orchestrate grid --batch 8..256 --workers 0 -- python examples/record.py {batch} {output}
"""

import hashlib
import json
import sys
import time

batch, output = int(sys.argv[1]), sys.argv[2]
steps = 50
start = time.monotonic()
for _ in range(steps):
    hashlib.sha256(bytes(1_000_000 + 50_000 * batch))  # Your training step goes here.

with open(output, "w") as record:
    json.dump({"ips": steps * batch / (time.monotonic() - start)}, record)
