"""The process: becoming a supervised worker, and ending like one."""

import contextlib
import ctypes
import functools
import os
import signal
import sys
from collections.abc import Iterator
from types import TracebackType

from .. import _abi
from .._launch import imports, seeding

_WORKER = "_RELIGHT_WORKER"  # Lets a worker's own children tell that they are not the worker.


def supervise(*, seed: int | seeding.Default | None = seeding.Default.DRAWN) -> None:
    """Turns this process into a supervisor that runs the same command as its worker.

    Call it first, before CUDA is touched. It returns only in a worker, with the global generators
    of Python, NumPy and PyTorch seeded, so that every attempt draws the same before its loop.
    Each new run draws a seed of its own, unless `seed` gives one. None seeds nothing.
    """
    socket = os.environ.get("RELIGHT_SOCKET")
    if not socket:
        _become_supervisor(seed)
    worker = f"{os.getpid()} {socket}"
    first = os.environ.get(_WORKER, "")
    if first != worker and first.partition(" ")[2] == socket:
        # A spawned rank or DataLoader worker, which runs the top of the script again.
        if not _is_in_a_pool():
            seeding.use(seed)
        return
    os.environ[_WORKER] = worker
    _abi.check(_abi.library().relight_supervise(1, (ctypes.c_char_p * 1)(b"python")))
    prepare()
    imports.note_modules()
    seeding.use(seed)


def has_called_supervise() -> bool:
    return _WORKER in os.environ


def is_a_restart() -> bool:
    return os.environ.get("RELIGHT_ATTEMPT", "1") != "1"


def _is_in_a_pool() -> bool:
    """Seeded alike, a pool's processes would repeat each other's draws."""
    processes = sys.modules.get("multiprocessing")
    return processes is not None and "Pool" in processes.current_process().name


def _become_supervisor(seed: int | seeding.Default | None) -> None:
    if hasattr(sys, "ps1") or "ipykernel" in sys.modules or sys.argv[0] in ("", "-"):
        raise _abi.Error(
            "relight.supervise() runs the script again, so it cannot serve a notebook, a prompt or "
            "a program on stdin. Use relight.call(function), or put the code into a file."
        )
    command = _abi.command()
    if isinstance(seed, int):
        os.environ.setdefault("PYTHONHASHSEED", str(seed % 2**32))  # The order of a set.
    flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them.
        signal.signal(number, signal.SIG_DFL)
    # Only by this path does an interpreter find its virtual environment.
    python = sys.executable
    arguments = ["--uses-library", "--exe", python, "--", python, *sys.orig_argv[1:]]
    os.execv(command, ["relight", "run", *arguments])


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
        code = trace.tb_frame.f_code
        if "site-packages" not in code.co_filename and not code.co_filename.startswith(_PACKAGE):
            where = f"{type(error).__name__} at {code.co_filename}:{trace.tb_lineno}"
        trace = trace.tb_next
    _abi.library().relight_probe(where.encode(errors="replace"))


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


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


def is_standby() -> bool:
    """Whether this process is a standby that has not taken over."""
    return bool(_abi.library().relight_is_standby())


@contextlib.contextmanager
def no_hang_timeout() -> Iterator[None]:
    """Within it, no silence counts as a hang."""
    _abi.library().relight_suspend_hang_timeout()
    try:
        yield
    finally:
        _abi.library().relight_resume_hang_timeout()
