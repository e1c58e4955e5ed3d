"""Which processes are a launcher's ranks, and what must be alike in those of one preloader."""

from __future__ import annotations

import os
import sys

VARIABLE = "_RELIGHT_RANKS"
# In which ranks or attempts differ. Their preloader lacks these, so no import can join the job.
DIFFERING = frozenset(
    b"RANK LOCAL_RANK GROUP_RANK ROLE_RANK MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID "
    b"TORCHELASTIC_ERROR_FILE TORCHELASTIC_RESTART_COUNT".split()
)
_INHERITED = ("Umask", "Uid", "Gid", "Groups", "SigBlk", "Cap", "NoNewPrivs", "Seccomp")


def is_launched() -> bool:
    """As by torchrun. In a session of its own, a rank has no terminal that a fork would lack."""
    has_variables = all(name in os.environ for name in ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    return has_variables and os.getsid(0) == os.getpid()


def name() -> str:
    return f"{os.environ['RANK']} {os.environ['LOCAL_RANK']}"


def is_given_to_each(variable: bytes) -> bool:
    is_relights = variable in (b"RELIGHT_ATTEMPT", b"RELIGHT_SOCKET")
    return variable in DIFFERING or is_relights or variable.startswith(b"_RELIGHT")


def shared_environment() -> dict[bytes, bytes]:
    return {key: value for key, value in os.environb.items() if not is_given_to_each(key)}


def circumstances() -> dict[str, object]:
    """All that a fork keeps from the preloader, or that an import may have acted on."""
    found: dict[str, object] = {
        f"variable {os.fsdecode(key)}": value for key, value in shared_environment().items()
    }
    return found | {
        "Python": sys.executable,
        "working directory": os.getcwd(),
        "set of processors": sorted(os.sched_getaffinity(0)),
        "priority": (os.nice(0), os.sched_getscheduler(0), _lines("oom_score_adj")),
        "kind of output": (os.isatty(1), os.isatty(2)),
        "set of limits": [line for line in _lines("limits") if "open files" not in line],
        "cgroup": _lines("cgroup"),
        "user, umask or signal mask": [s for s in _lines("status") if s.startswith(_INHERITED)],
        "namespace": {ns: os.readlink(f"/proc/self/ns/{ns}") for ns in ("mnt", "pid", "ipc")},
    }


def ignored_signals() -> set[int]:
    signal = sys.modules["_signal"]
    return {each for each in signal.valid_signals() if signal.getsignal(each) == signal.SIG_IGN}


def _lines(file: str) -> list[str]:
    with open(f"/proc/self/{file}", errors="replace") as opened:
        return opened.readlines()
