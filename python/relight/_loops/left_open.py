"""A Run that is not in a `with` statement stays open after an error, and would bar the next."""

import os
import weakref
from typing import TYPE_CHECKING

from .._notebook.cells import cells_run

if TYPE_CHECKING:
    from .run import Run

_latest: "tuple[weakref.ref[Run], str, int | None] | None" = None


def note(run: "Run", dir: str | os.PathLike[str]) -> None:
    global _latest
    _latest = weakref.ref(run), os.path.realpath(dir), cells_run()


def close_in_favour_of(dir: str | os.PathLike[str]) -> None:
    """Closes that of an earlier cell, or one of the same directory whose loop has begun."""
    if _latest is None or (run := _latest[0]()) is None or run._pid != os.getpid():
        return
    if _latest[2] != cells_run() or (_latest[1] == os.path.realpath(dir) and run._loop):
        run._release()
