"""What was started, so that a finished run is not taken for the result of something else."""

import contextlib
import functools
import hashlib
import sys
from pathlib import Path

from .._abi import PACKAGE
from .._launch import in_place
from .._launch.imports import STANDARD_LIBRARY, loaded_files
from .._notebook import cells, identity
from .._notebook.identity import Identity


def identify() -> Identity:
    """A text that changes with the program, and its arguments. Both are empty at a prompt."""
    return (
        identity.called or _of_the_script(cells.cells_run()) or identity.of_the_cell() or ("", ())
    )


@functools.cache
def _of_the_script(cell: int | None) -> Identity | None:
    """Each cell may `%run` another."""
    if sys.argv[:1] == ["-c"] and "-c" in sys.orig_argv and cell is None:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1], tuple(sys.argv[1:])
    if script := in_place.script or getattr(sys.modules.get("__main__"), "__file__", None):
        with contextlib.suppress(OSError):  # A program on stdin has no file.
            return _checksum(Path(script)), tuple(sys.argv[1:])
    return None


def _checksum(script: Path) -> str:
    """Of the script, and of the modules that it has imported from its own folder and below."""
    folder = f"{script.resolve().parent}/"
    own = sorted(
        path
        for path in set(loaded_files())
        if path.startswith(folder)
        and path.endswith(".py")
        and not path.startswith((STANDARD_LIBRARY, PACKAGE))
        and "-packages/" not in path
        and not script.samefile(path)
    )
    files = [script, *map(Path, own)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
