"""Holds the memory that a smaller machine would lack, until its input is closed."""

import contextlib
import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from job import FULL_LAYERS, Job

MIB = 1 << 20
H100_USABLE = 81090 * MIB  # What the driver leaves of its 81559 MiB.
BESIDE_THE_LAYERS = 3500 * MIB  # A context, a batch and the workspaces.
STATE_OF_A_LAYER = 3 * 4 * 8192**2


def fill_gpu(layers: int) -> int:
    import cupy

    runtime = cupy.cuda.runtime
    left = BESIDE_THE_LAYERS + (H100_USABLE - BESIDE_THE_LAYERS) * layers // FULL_LAYERS
    if runtime.getDeviceProperties(0)["totalGlobalMem"] < left + 1024 * MIB:
        return 0  # And makes no context, which would itself take memory.
    size = runtime.memGetInfo()[0] - left
    if size <= 0:
        raise SystemExit(f"other processes leave less than {left / 1e9:.1f} GB of the GPU's memory")
    runtime.malloc(size)
    return size


def fill_host(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # A kernel without huge pages only takes longer.
        memory.madvise(mmap.MADV_HUGEPAGE)
    start, piece = ctypes.addressof(ctypes.c_char.from_buffer(memory)), 256 * MIB

    def touch(at: int) -> None:
        ctypes.memset(start + at, 1, min(piece, size - at))

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(touch, range(0, size, piece)))
    return memory


def excess_on_host(job: Job) -> int:
    """Leaves Relight's headroom, and a part of the state: 12 GB at full size."""
    if job.tiny:
        return 300 * MIB
    host = psutil.virtual_memory()
    left = host.total // 10 + 3_300_000_000 + job.layers * STATE_OF_A_LAYER // 5
    return max(0, host.available - left)


def main() -> None:
    job = Job.of_this_worker()
    Path("/proc/self/oom_score_adj").write_text("1000")
    on_host = excess_on_host(job) if "full-capped" in job.parts else 0
    on_gpu = 0 if job.tiny else fill_gpu(job.layers)
    _held = fill_host(on_host) if on_host else None
    job.record("ballast", gpu=on_gpu, host=on_host, available=psutil.virtual_memory().available)
    sys.stdin.read()


main()
