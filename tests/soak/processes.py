"""The processes below this one. The soak signals no others."""

import contextlib
import ctypes
import os
import signal
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from waiting import Broken, wait_for

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """From now on, whatever a killed supervisor leaves behind stays below this process."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def read(pid: int | str, name: str) -> str:
    """Empty if the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def descendants() -> list[int]:
    """Zombies count."""
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        if fields := read(name, "stat").rpartition(")")[2].split():
            children[int(fields[1])].append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def trainer_of(attempt: int, program: Path) -> int | None:
    """A standby has the number of the attempt that it will be."""
    for pid in descendants():
        variables = read(pid, "environ").split("\0")
        runs_it = read(pid, "cmdline").startswith(f"{program}\0")
        if runs_it and f"RELIGHT_ATTEMPT={attempt}" in variables:
            return pid
    return None


def kill(*pids: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def suspended(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    yield
    os.kill(pid, signal.SIGCONT)


def _all_reaped() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0] != 0:
            pass
    except ChildProcessError:
        return True
    return False


def require_none_left(seconds: float) -> None:
    try:
        wait_for("the processes to end", _all_reaped, seconds)
    except Broken:
        left = [f"{pid} ({read(pid, 'comm').strip()})" for pid in descendants()]
        raise Broken(f"processes are left: {', '.join(left)}") from None


def clear(seconds: float) -> None:
    def swept() -> bool:
        kill(*descendants())
        return _all_reaped()

    wait_for("the killed processes to end", swept, seconds)
