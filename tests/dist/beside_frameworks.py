"""A trainer in one process with three packages that bring their own Protobuf and Abseil.

The library is loaded first, and globally, so that any symbol which it leaked would replace theirs.
"""

import ctypes
import importlib
import os

from relight import _abi

ctypes.CDLL(str(_abi.prefix() / "lib/librelight.so"), mode=os.RTLD_GLOBAL | os.RTLD_NOW)
relight, torch, jnp, messages = map(
    importlib.import_module, ["relight", "torch", "jax.numpy", "google.protobuf.wrappers_pb2"]
)

weights = torch.zeros(4)
with relight.Run("runs/frameworks", weights=weights) as run:
    run.state.counts = jnp.zeros(4)
    for step in run.steps(10):
        weights += messages.Int64Value.FromString(
            messages.Int64Value(value=step).SerializeToString()
        ).value
        run.state.counts += 1

saved = relight.load("runs/frameworks")
assert saved["weights"].tolist() == [45] * 4
assert saved["state"]["counts"].tolist() == [10] * 4
