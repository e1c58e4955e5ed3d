"""A worker that saves arrays of the model's shapes with Orbax.

Nothing trains beside it, so only its stall counts against it.
"""

import shutil
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
from job import Job, sync_tree

job = Job.of_this_worker()
# Random, since Orbax compresses. Its scalars, Adam's step counts, are one in Optax.
shapes = [shape for shape in job.records("state")[0]["shapes"] if shape] + [[]]
noise = np.random.default_rng(0).random(max(int(np.prod(shape)) for shape in shapes), np.float32)
on_host = {f"array{i}": noise[: int(np.prod(s))].reshape(s) for i, s in enumerate(shapes)}
if not job.tiny and jax.default_backend() != "gpu":
    raise SystemExit("JAX found no GPU")

with ocp.StandardCheckpointer() as checkpointer:
    for turn in range(1 + job.repeats):  # The first fills caches, and does not count.
        # New arrays, since JAX keeps the host copy of one that it has read.
        state = jax.block_until_ready(jax.device_put(on_host))
        folder = job.folder / "orbax"
        began = time.monotonic()
        checkpointer.save(folder, state)
        stall = time.monotonic() - began
        checkpointer.wait_until_finished()
        sync_tree(folder)
        if turn > 0:
            synced = time.monotonic() - began
            job.record("checkpoint", saver="Orbax async", stall=stall, lost=stall, synced=synced)
        shutil.rmtree(folder)
        sync_tree(job.folder)
