"""What was started, so that a finished run is not taken for the result of something else."""

import contextlib
import functools
import hashlib
import sys
from pathlib import Path


@functools.cache
def identity() -> tuple[str, tuple[str, ...]]:
    """A text that changes with the script, and its arguments. Both are empty in a notebook."""
    if sys.argv[:1] == ["-c"] and "-c" in sys.orig_argv:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1], tuple(sys.argv[1:])
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script is not None and "ipykernel" not in sys.modules:
        with contextlib.suppress(OSError):  # A program on stdin has no file.
            return hashlib.sha256(Path(script).read_bytes()).hexdigest(), tuple(sys.argv[1:])
    return "", ()
