"""What belongs to the whole process, which the program and an import may both change."""

from __future__ import annotations

import os
import stat
import sys

from . import describe

_signal = sys.modules["_signal"]


def settings() -> dict[str, object]:
    """By a name for messages."""
    found: dict[str, object] = {
        f"the handler of signal {number}": describe.briefly(_signal.getsignal(number))
        for number in range(1, 32)
    }
    found["the recursion limit"] = sys.getrecursionlimit()
    root = getattr(sys.modules.get("logging"), "root", None)
    found["the root logger"] = (root.level, len(root.handlers)) if root else (30, 0)
    context = getattr(sys.modules.get("multiprocessing.context"), "_default_context", None)
    found["multiprocessing's start method"] = context and context.get_start_method(True)
    return found


def descriptors() -> dict[str, tuple[int, bool]]:
    """Each open file's type and whether it may be written, by its name."""
    found = {}
    for number in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{number}"
        try:
            writable = bool(os.lstat(link).st_mode & stat.S_IWUSR)
            found[os.readlink(link)] = stat.S_IFMT(os.stat(link).st_mode), writable
        except OSError:  # The listing's own, or another thread's.
            pass
    return found
