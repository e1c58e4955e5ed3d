"""When and how a worker meets its faults."""

import contextlib
import ctypes
import functools
import os
import random
import time
from collections.abc import Callable
from pathlib import Path

from job import Job


@functools.cache
def arm(tiny: bool) -> Callable[[], object]:
    """Gives a function that makes an illegal access. Getting ready is no part of a recovery."""
    if tiny:
        return lambda: ctypes.memset(16, 0, 4)
    import cupy

    source = 'extern "C" __global__ void stray(unsigned long long to) { *(int*)to = 0; }'
    kernel = cupy.RawKernel(source, "stray")
    kernel.compile()
    return lambda: kernel((1,), (1,), (cupy.uint64(16),))


def fault(job: Job, step: int) -> None:
    fire = arm(job.tiny)
    job.record("fault", step=step)
    fire()


class Faults:
    """Stands around each step. A fault comes some time after `is_ready` has said so."""

    def __init__(self, job: Job, is_ready: Callable[[], bool]) -> None:
        self._job, self._is_ready = job, is_ready
        self._first = self._began = self._due = 0.0
        self._pid = 0

    def before(self, step: int) -> None:
        if self._pid != os.getpid():  # Relight has restored this with the callback that uses it.
            self._first, self._due, self._pid = 0.0, 0.0, os.getpid()
        if self._due and time.monotonic() > self._due:
            fault(self._job, step)
        self._began = time.monotonic()

    def after(self, step: int) -> bool:
        """Says whether another fault is to come."""
        job = self._job
        if not self._first:
            job.record("first step", step=step)
            self._first = self._began
            return len(job.records("fault")) < job.repeats
        if self._began - self._first > 90:
            raise SystemExit("nothing was ready to take over after 90 s")
        if not self._due and self._is_ready():
            job.record("step", seconds=time.monotonic() - self._began)
            arm(job.tiny)
            # Once the pace has settled again, and at no fixed place between two snapshots.
            self._due = time.monotonic() + job.seconds(random.SystemRandom().uniform(2, 2.5))
        return True


class PreloaderIsIdle:
    """It has then done its imports. This also records its memory."""

    def __init__(self, job: Job) -> None:
        self._job, self._next_look = job, 0.0
        self._last: tuple[Path, list[str]] | None = None

    def __call__(self) -> bool:
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + 1
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                stat = (process / "stat").read_text().split()
                is_ours = bytes(self._job.folder) in (process / "cmdline").read_bytes()
                if stat[1] == "(relight-preload)" and is_ours:
                    return self._is_idle(process, ticks=stat[13:15])
        return False

    def _is_idle(self, process: Path, ticks: list[str]) -> bool:
        last, self._last = self._last, (process, ticks)
        if last == self._last:
            kilobytes = (process / "status").read_text().partition("RssAnon:")[2].split()[0]
            self._job.record("preloader", bytes=1024 * int(kilobytes))
        return last == self._last
