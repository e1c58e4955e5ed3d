"""What belongs to the whole process, which the program and an import may both change."""

from __future__ import annotations

import os
import stat
import sys

from . import describe

_signal = sys.modules["_signal"]
STREAMS = ("stdout", "stderr")
_TORCH_GETTERS = (
    "get_default_dtype",
    "get_num_threads",
    "is_grad_enabled",
    "_get_deterministic_algorithms",
    "_get_cudnn_enabled",
    "_get_cudnn_benchmark",
    "_get_cudnn_deterministic",
)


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
    for name in STREAMS:
        stream = getattr(sys, name)
        found[f"sys.{name}"] = stream is getattr(sys, f"__{name}__") or describe.briefly(stream)
    return found


def arithmetic() -> dict[str, object]:
    """The loaded frameworks' settings that decide what the program's lines compute."""
    found: dict[str, object] = {}
    if torch := sys.modules.get("torch._C"):
        found |= {name: str(getattr(torch, name)()) for name in _TORCH_GETTERS}
        if precision := getattr(torch, "_get_fp32_precision_getter", None):  # The others then warn.
            found["TF32"] = precision("cuda", "matmul"), precision("cuda", "conv")
        else:
            found["TF32"] = torch._get_float32_matmul_precision(), torch._get_cudnn_allow_tf32()
    jax = describe.namespace(sys.modules.get("jax")).get("config")
    return found | {name: str(value) for name, value in getattr(jax, "values", {}).items()}


def descriptors() -> dict[tuple[str, str], tuple[int, bool]]:
    """Each open file's type and whether it may be written, by its number and name."""
    found = {}
    for number in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{number}"
        try:
            writable = bool(os.lstat(link).st_mode & stat.S_IWUSR)
            found[number, os.readlink(link)] = stat.S_IFMT(os.stat(link).st_mode), writable
        except OSError:  # The listing's own, or another thread's.
            pass
    return found
