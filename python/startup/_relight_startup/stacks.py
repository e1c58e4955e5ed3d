"""Has Python write its stacks for the supervisor: at a crash, and on request before a hang's end.

proto/progress/stack_file.h describes the file. The program's own use of `faulthandler` goes first.
"""

from __future__ import annotations

import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_VARIABLE = "_RELIGHT_STACKS"
_NAME = "/memfd:relight-stacks"
_REQUEST = 59
_BYTES_FOR_EACH_PROCESS = 8 << 20
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_enable, _disable, _is_enabled = faulthandler.enable, faulthandler.disable, faulthandler.is_enabled
_descriptor = -1
_handles_requests = _handles_crashes = False


def install() -> None:
    """Before any import, so that a library's own handlers replace these. It opens nothing yet."""
    global _handles_requests, _handles_crashes
    if (_signal := sys.modules.get("_signal")) is None:
        return  # An embedded Python whose program keeps the signals to itself.
    _handles_requests = _signal.getsignal(_REQUEST) == _signal.SIG_DFL
    crashes = (_signal.SIGSEGV, _signal.SIGABRT, _signal.SIGBUS, _signal.SIGILL, _signal.SIGFPE)
    if not _is_enabled() and all(_signal.getsignal(each) == _signal.SIG_DFL for each in crashes):
        _handles_crashes = True
        vars(faulthandler).update(enable=enable, disable=disable, is_enabled=is_enabled)
    _choose_descriptor()


def begin() -> None:
    """Once in each process."""
    _choose_descriptor()
    _open()
    os.register_at_fork(after_in_child=_open_after_fork)
    if is_open() and (rank := next(filter(None, map(os.environ.get, _RANKS)), None)):
        _try(os.write, _descriptor, os.fsencode(f"Rank {rank}\n"))


def is_open() -> bool:
    return _leads_to_file(f"/proc/self/fd/{_descriptor}")


def mark_prompt(waits: bool) -> None:
    """By a lock, since that ends with the process."""
    if is_open():
        _try(os.lockf, _descriptor, os.F_TLOCK if waits else os.F_ULOCK, 1)


def _choose_descriptor() -> None:
    """So high that a program which closes it does not get the number back for a file of its own."""
    global _descriptor
    _descriptor = min(os.sysconf("SC_OPEN_MAX"), 16384) - 1
    while os.path.lexists(f"/proc/self/fd/{_descriptor}"):
        _descriptor -= 1
    if _handles_requests:
        # The process then dies of the signal, which may have cut one of its calls short.
        faulthandler.register(_REQUEST, _descriptor, chain=True)
    if _handles_crashes:
        _enable(_descriptor)


def _leads_to_file(link: str) -> bool:
    return str(_try(os.readlink, link)).startswith(_NAME)


def _open() -> None:
    path = os.environ.get(_VARIABLE, "")
    # The variable may have travelled to another machine or container.
    opened = _try(os.open, path, os.O_WRONLY) if _leads_to_file(path) else None
    if opened is None and (opened := _try(os.open, os.devnull, os.O_WRONLY)) is None:
        return
    _try(os.lseek, opened, os.getpid() * _BYTES_FOR_EACH_PROCESS, os.SEEK_SET)
    _try(os.dup2, opened, _descriptor, False)
    os.close(opened)


def _open_after_fork() -> None:
    if is_open():
        _open()


def _try(function: Any, *arguments: object) -> Any:
    try:
        return function(*arguments)
    except OSError:  # The program can do without its stacks.
        return None


def enable(*arguments: Any, **named: Any) -> None:
    global _handles_crashes
    _enable(*arguments, **named)
    _handles_crashes = False


def disable() -> bool:
    """While the handlers are ours, it would also remove those that a library has set since."""
    return not _handles_crashes and bool(_disable())


def is_enabled() -> bool:
    return not _handles_crashes and _is_enabled()
