"""The CUDA stream on which XLA computes.

XLA runs all of a device's programs on one stream, and lets a transfer write reused memory only
behind that stream's earlier work. So once the library has made this stream wait for a snapshot,
nothing that is dispatched later can write what the snapshot reads, donated or freed. The host
need not wait, and no array need be held.
"""

import functools
import sys
from typing import Any

import jax
import numpy as np

from ..._abi import ENVIRONMENT, Error


@functools.cache
def compute_stream(device: Any) -> int:
    """Asks a program where it runs, since JAX names the stream nowhere else."""
    try:
        from jax.experimental.buffer_callback import buffer_callback
    except ImportError:
        message = f"JAX {jax.__version__} hides its CUDA stream. Upgrade to 0.6.2 or later."
        raise Error(message, ENVIRONMENT) from None
    found = []

    def note(context: Any, *_: object) -> None:
        found.append(int(context.stream))

    like = np.zeros(1, np.int32)
    jax.jit(buffer_callback(note, like))(jax.device_put(like, device)).block_until_ready()
    return found[0]


def training_stream() -> int:
    """The stream for a run's step marks, or 0. It never makes JAX start, and take GPU memory."""
    backend = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {}).get("cuda")
    devices = backend.local_devices() if backend else []
    return compute_stream(devices[0]) if len(devices) == 1 else 0


def order_before(array: Any, stream: int) -> None:
    """Makes the stream wait for an array that a transfer may still be filling."""
    if array.is_ready():
        return
    try:
        array.__dlpack__(stream=stream)  # Dropped at once: while it lives, nothing can be donated.
    except jax.errors.JaxRuntimeError:  # DLPack lacks the dtype, or else this raises it again.
        array.block_until_ready()
