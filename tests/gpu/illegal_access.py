"""Kills the CUDA context that this process's frameworks share."""

import cupy

SOURCE = 'extern "C" __global__ void wild_write(unsigned long long at) { *(int*)at = 1; }'


def cause() -> None:
    """Queues a write to address 16. Whichever CUDA call comes next meets the error."""
    cupy.RawKernel(SOURCE, "wild_write")((1,), (1,), (cupy.uint64(16),))
    print("queued an illegal access", flush=True)
    try:
        cupy.cuda.runtime.deviceSynchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        pass  # The framework is to report it, in its own words.
