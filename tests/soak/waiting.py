"""How the soak waits, and how it fails."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Broken(Exception):
    """Relight did not keep a promise, or a fault did not fire."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def wait_for(what: str, look: Callable[[], T | None], seconds: float) -> T:
    """The first true value that `look` gives."""
    limit = time.monotonic() + seconds
    while not (found := look()):
        require(time.monotonic() < limit, f"waited {seconds:.0f} s for {what}")
        time.sleep(0.005)
    return found
