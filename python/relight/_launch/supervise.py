"""Turns a script into a supervisor, or readies it as that supervisor's worker."""

import ctypes
import os
import sys

from .. import _abi
from .._abi import process
from . import imports, in_place, seeding

_WORKER = "_RELIGHT_WORKER"  # Lets a worker's own children tell that they are not the worker.
_NO_SOCKET = "in-place"


def supervise(*, seed: int | seeding.Default | None = seeding.Default.DRAWN) -> None:
    """Turns this process into a supervisor that runs the same command as its worker.

    Call it first, before CUDA is touched. It returns only in a worker, with the global generators
    of Python, NumPy and PyTorch seeded, so that every attempt draws the same before its loop.
    Each new run draws a seed of its own, unless `seed` gives one. None seeds nothing.

    Under a debugger or a profiler, or with RELIGHT_SUPERVISE=0, the script runs in place instead.
    """
    socket = os.environ.get("RELIGHT_SOCKET") or _NO_SOCKET
    worker = f"{os.getpid()} {socket}"
    first = os.environ.get(_WORKER, "")
    if first != worker and first.partition(" ")[2] == socket:
        # A spawned rank or DataLoader worker, which runs the top of the script again.
        if not _is_in_a_pool():
            seeding.use(seed)
        return
    if socket != _NO_SOCKET:
        _abi.check(_abi.library().relight_supervise(1, (ctypes.c_char_p * 1)(b"python")))
    else:
        _require_a_script()
        if not in_place.choose():
            _become_supervisor(seed)
    os.environ[_WORKER] = worker
    process.prepare()
    imports.note_modules()
    seeding.use(seed)


def has_called_supervise() -> bool:
    return _WORKER in os.environ


def _is_in_a_pool() -> bool:
    """Seeded alike, a pool's processes would repeat each other's draws."""
    processes = sys.modules.get("multiprocessing")
    return processes is not None and "Pool" in processes.current_process().name


def _require_a_script() -> None:
    if hasattr(sys, "ps1") or "ipykernel" in sys.modules or sys.argv[0] in ("", "-"):
        raise _abi.Error(
            "relight.supervise() runs the script again, so it cannot serve a notebook, a prompt or "
            "a program on stdin. Use relight.call(function), or put the code into a file."
        )


def _become_supervisor(seed: int | seeding.Default | None) -> None:
    if isinstance(seed, int):
        os.environ.setdefault("PYTHONHASHSEED", str(seed % 2**32))  # The order of a set.
    process.flush()
    # Only by this path does an interpreter find its virtual environment.
    python = sys.executable
    _abi.exec_command("run", "--uses-library", "--exe", python, "--", python, *sys.orig_argv[1:])
