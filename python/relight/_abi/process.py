"""This process as a worker: what it knows of its supervisor, and how it ends."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from types import TracebackType

from .. import _abi


def is_supervised() -> bool:
    return bool(os.environ.get("RELIGHT_SOCKET"))


def is_a_restart() -> bool:
    return os.environ.get("RELIGHT_ATTEMPT", "1") != "1"


def say(message: str) -> None:
    print(f"relight: {message}", file=sys.stderr)


def advice(option: str, value: str = "") -> str:
    """An option as this user can type it: a flag under `relight run`, and otherwise a variable."""
    if "_RELIGHT_TAKES_FLAGS" in os.environ:
        return f"--{option} {value}".rstrip()
    return f"RELIGHT_{option.upper().replace('-', '_')}={value or 1}"


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def probe(error: BaseException) -> None:
    """Returns unless the CUDA context is dead, which makes `error` a fault to restart from."""
    flush()
    if isinstance(error, _abi.Error):
        _abi.library().relight_refuse(error.exit_code, str(error).encode(errors="replace"))
    where = type(error).__name__
    trace = error.__traceback__
    while trace is not None:
        path = trace.tb_frame.f_code.co_filename
        if "site-packages" not in path and not path.startswith(_abi.PACKAGE):
            where = f"{type(error).__name__} at {path}:{trace.tb_lineno}"
        trace = trace.tb_next
    _abi.library().relight_probe(where.encode(errors="replace"))


@functools.cache
def prepare() -> None:
    """Readies the interpreter for a library that may end the process at any moment."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    previous = sys.excepthook

    def hook(cls: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        probe(error)
        if isinstance(error, _abi.Error) and error.exit_code == _abi.BAD_CHECKPOINT:
            say(str(error))  # No line of the script is to blame.
        else:
            previous(cls, error, trace)
        if isinstance(error, _abi.Error) and not hasattr(sys, "ps1") and not sys.flags.inspect:
            sys.exit(error.exit_code)

    sys.excepthook = hook


def will_resume(dir: str | os.PathLike[str]) -> bool:
    """Whether a run in `dir` will resume from saved state. Ask before truncating a log."""
    resumes = ctypes.c_int()
    _abi.check(_abi.library().relight_will_resume(os.fsencode(dir), ctypes.byref(resumes)))
    return bool(resumes.value)


def preview(options: _abi.RunOptions) -> tuple[str, str, bool]:
    """The directory and the mirror that the run will have, and whether it begins from saved state."""
    dir, mirror, resumes = ctypes.c_char_p(), ctypes.c_char_p(), ctypes.c_int()
    _abi.check(_abi.library().relight_run_preview(options, dir, mirror, resumes))
    return os.fsdecode(dir.value or b""), os.fsdecode(mirror.value or b""), bool(resumes.value)


def is_standby() -> bool:
    """Whether this process is a standby that has not taken over."""
    return bool(_abi.library().relight_is_standby())


def is_repeat() -> bool:
    """Whether --audit is running this step again. A repeat may leave out its output."""
    return bool(_abi.library().relight_is_repeat())


@contextlib.contextmanager
def no_hang_timeout() -> Iterator[None]:
    """Within it, no silence counts as a hang."""
    _abi.library().relight_suspend_hang_timeout()
    try:
        yield
    finally:
        _abi.library().relight_resume_hang_timeout()
