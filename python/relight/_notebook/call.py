"""Runs a notebook's function in a supervised process."""

import functools
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from .._abi import ENVIRONMENT, STOPPED, Error
from .._abi.process import is_supervised, say
from .identity import of_a_call

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def call(
    function: Callable[_Arguments, _Result],
    /,
    *args: _Arguments.args,
    **kwargs: _Arguments.kwargs,
) -> _Result:
    """Calls `function` in a supervised process, shows its output live and gives its result.

    After a fault a new process calls it again, and its `Run` resumes. An exception of its own is
    raised here. An interrupt saves the run and then raises KeyboardInterrupt. Arrays in the result
    come back in host memory.
    """
    require_cloudpickle()
    from . import pickling
    from .relay import relay

    if is_supervised():
        raise Error("this process is supervised already: call the function directly")
    name = getattr(function, "__name__", type(function).__name__)
    with tempfile.TemporaryDirectory(prefix="relight-call-") as temporary:
        folder = Path(temporary)
        bound = functools.partial(function, *args, **kwargs)
        identity = of_a_call(function, args, kwargs)
        try:
            definitions = pickling.write_call(folder / pickling.CALL, bound, identity)
        except OSError:
            raise
        except Exception as error:
            raise Error(
                f"cannot send {name}() to another process: {error}. Its arguments and the globals "
                "that it uses go with it; make that object inside the function."
            ) from error
        _warn_of_a_held_gpu()

        command = [sys.executable, "-m", "relight._notebook.worker"]
        status, interrupted = relay(command, _environment({pickling.FOLDER_VARIABLE: temporary}))
        if status == 0 and (folder / pickling.RESULT).exists():
            return cast(_Result, pickling.read_outcome(folder / pickling.RESULT, definitions))
        if interrupted:
            raise KeyboardInterrupt
        failure = Error(f"{name}() {_describe(status)}", status if status > 0 else 1)
        try:
            its_status, raised = pickling.read_outcome(folder / pickling.ERROR, definitions)
        except Exception:  # noqa: BLE001 - There is none, or it cannot be rebuilt.
            raise failure from None
        # Otherwise the supervisor has overruled it, or it is an earlier attempt's.
        raise raised if its_status == status else failure


def require_cloudpickle() -> None:
    try:
        import cloudpickle  # noqa: F401
    except ModuleNotFoundError:
        raise Error("call() needs cloudpickle: pip install cloudpickle", ENVIRONMENT) from None


def _describe(status: int) -> str:
    if status == 0:
        return "ended its process without returning"
    if status == STOPPED:
        return "was stopped with its state saved. Call it again to continue."
    if status < 0:
        return f"lost its supervisor to signal {-status}. Call it again to continue."
    return f"failed with exit code {status}. The output above says why."


def _environment(more: dict[str, str]) -> dict[str, str]:
    environment = {**os.environ, **more, "_RELIGHT_CALLER": str(os.getpid())}
    # A package installed from a cell may be known only to this process's path.
    home = str(Path(__file__).parents[2])
    if not home.endswith(("site-packages", "dist-packages")):
        known = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = f"{known}{os.pathsep}{home}" if known else home
    if "inline" in environment.get("MPLBACKEND", ""):
        environment["MPLBACKEND"] = "Agg"
    return environment


def _warn_of_a_held_gpu() -> None:
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})
    preallocates = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() not in ("0", "false")
    if "cuda" in backends and preallocates:
        say(
            "JAX has preallocated GPU memory in this process, which the worker cannot "
            "use. Restart the kernel, and make JAX arrays only inside the function."
        )
