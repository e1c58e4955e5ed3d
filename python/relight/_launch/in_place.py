"""A script that has asked for a supervisor and runs without one, as under a debugger."""

import ctypes
import os
import random
import sys
import traceback
from typing import Any, NoReturn

from .. import _abi
from .._abi import process

SEED_VARIABLE = "_RELIGHT_SEED"  # By the supervisor, if there is one.
# Modules that run a script from within the interpreter, and what users call them.
_RUNNERS = {"bdb": "pdb", "profiling": "a profiler"} | {
    name: name for name in ("cProfile", "kernprof", "memray", "pyinstrument", "scalene")
}

_start: tuple[int, str] | None = None  # The process that chose it, and its working directory.
script: str | None = None  # Under cProfile, the module __main__ is the profiler and not this.


def choose() -> bool:
    """Whether to run in place. If so, the user has been told, and a seed is drawn."""
    global _start, script
    chosen = ctypes.c_int()
    _abi.check(_abi.library().relight_choose_in_place(_python_tool().encode(), chosen))
    if chosen.value:
        _start = os.getpid(), os.getcwd()
        mains = (each for each in _callers() if each.get("__name__") == "__main__")
        script = next((os.path.abspath(m["__file__"]) for m in mains if m.get("__file__")), None)
        # A launcher's ranks need the same one, and cannot ask each other yet.
        drawn = 0 if _is_a_launchers_rank() else random.SystemRandom().getrandbits(31)
        os.environ.setdefault(SEED_VARIABLE, str(drawn))
    return bool(chosen.value)


def start_again(run: ctypes.c_void_p, seed: int) -> NoReturn:
    """With the run's seed, as a supervisor would: the code before the loop has drawn from another."""
    loses_tool = _has_pydevd() or "vgpreload" in os.environ.get("LD_PRELOAD", "")
    if _start is None or _start[0] != os.getpid() or _is_a_launchers_rank() or loses_tool:
        raise _abi.mismatch(
            f"the run began with the seed {seed}, and no supervisor is there to start the script "
            f"again with it. Call relight.supervise(seed={seed}), and give "
            f"{process.advice('allow-changes')} if the edit is refused."
        )
    process.say(f"the run began with the seed {seed}, so the script starts again with it")
    _abi.library().relight_run_close(run)
    process.flush()
    os.environ[SEED_VARIABLE] = str(seed)
    os.environ.setdefault("PYTHONHASHSEED", "0")  # As a supervisor's workers have.
    os.chdir(_start[1])
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _callers() -> list[dict[str, Any]]:
    """The globals of each, from the innermost out."""
    return [frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe())]


def _is_a_launchers_rank() -> bool:
    sizes = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
    return any(os.environ.get(name, "1") != "1" for name in sizes)


def _has_pydevd() -> bool:
    """The debugger inside both debugpy and PyCharm. That it is imported does not mean it runs."""
    constants = sys.modules.get("_pydevd_bundle.pydevd_constants")
    return getattr(constants, "get_global_debugger", lambda: None)() is not None


def _python_tool() -> str:
    """A trace function alone is no sign of one, since coverage has one too."""
    if _has_pydevd():
        return "a debugger"
    bdb = sys.modules.get("bdb")
    if bdb and isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb):
        return "pdb"
    for caller in _callers():
        module = getattr(caller.get("__spec__"), "name", "")
        if tool := _RUNNERS.get(module.partition(".")[0]):
            return tool
    return ""
