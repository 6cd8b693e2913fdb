"""A JAX loop that reports its steps through the events file.

orchestrate grid --batch 8..256 --workers 0 -- python examples/jax_steps.py
"""

import json
import os
import sys
import time

# JAX would otherwise take most of the GPU's memory at once, whatever the batch.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax  # noqa: E402

batch = int(os.environ["ORCHESTRATE_BATCH"])
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
x = jax.random.normal(jax.random.key(0), (batch, 512))
weights = jax.numpy.zeros((512, 512))
loss_and_gradient = jax.jit(jax.value_and_grad(lambda w, x: ((jax.numpy.tanh(x @ w) - x) ** 2).mean()))
start = time.monotonic()

with open(os.environ["ORCHESTRATE_EVENTS"], "a", buffering=1) as events:
    for _ in range(steps):
        loss, gradient = loss_and_gradient(weights, x)
        # JAX returns before the device has finished, so wait for it before reading the clock.
        weights = (weights - 0.1 * gradient).block_until_ready()
        events.write(
            json.dumps({"t": time.monotonic() - start, "samples": batch, "loss": float(loss)}) + "\n"
        )
