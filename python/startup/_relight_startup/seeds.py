"""Seeds the global generators, so that a script that seeds nothing draws alike in each attempt.

Each process of an attempt gets a seed of its own from the run's. A script's own seeds come later.
"""

from __future__ import annotations

import os
import sys

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PRIME = 2**127 - 1
_SPREAD = 0x5851F42D4C957F2D14057B7EF767814F  # Any large odd number would do.

of_the_run: int | None = None  # If this process was seeded.
of_the_process: int | None = None
in_training = False
generators_seeded = 0  # How many new ones have had their seed from here.


def _mixed(*parts: object) -> int:
    number = int.from_bytes(ascii(parts).encode(), "big") % _PRIME
    return pow(number + _SPREAD, 5, _PRIME) * _SPREAD % _PRIME


def use(seed: int, process: str, number: int) -> None:
    """For the attempt's `number`th process of that name."""
    global of_the_run, of_the_process
    of_the_run = seed
    own = of_the_process = _mixed(seed, process, number)
    imports.after("random", lambda module: _seed_python(module, own))
    imports.after("numpy.random", lambda module: seed_numpy(module, own))
    imports.after("torch", lambda module: _seed_torch(module, own))
    if generators := sys.modules.get("_relight_startup.preload.generators"):
        generators.note_seeded("hook", own)


class _Entropy:
    """Stands in for the system's, where a new generator is given no seed."""

    def __init__(self, seed: int) -> None:
        self._seed, self._pid = seed, os.getpid()
        self._counts: dict[tuple[str, ...], int] = {}

    def for_caller(self, frame: Any) -> int | None:
        """It counts by caller and import, since a forked worker leaves out its imports' calls."""
        global generators_seeded
        if in_training or os.getpid() != self._pid:
            return None
        generators_seeded += 1
        caller: tuple[str, ...] = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        while frame.f_back and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        caller += (frame.f_globals.get("__name__", ""),)
        self._counts[caller] = self._counts.get(caller, 0) + 1
        return _mixed(self._seed, caller, self._counts[caller])


def _seed_python(module: Any, seed: int) -> None:
    if not hasattr(module, "_inst"):
        return  # It is a file of the user's with that name.
    module.seed(seed)
    initialize, entropy = module.Random.__init__, _Entropy(seed)
    library = os.path.dirname(os.__file__)

    def __init__(self: Any, x: Any = None) -> None:
        frame = sys._getframe(1)
        path = frame.f_code.co_filename
        # Packages draw names and ports from theirs, which must differ in a restart.
        if x is None and not path.startswith(library) and "-packages/" not in path:
            x = entropy.for_caller(frame)
        initialize(self, x)

    module.Random.__init__ = __init__


def _seed_torch(module: Any, seed: int) -> None:
    if hasattr(module, "manual_seed"):
        module.manual_seed(seed % 2**53)


def seed_numpy(module: Any, seed: int) -> None:
    module.seed(seed % 2**32)
    draw, entropy = module.bit_generator.randbits, _Entropy(seed)

    def randbits(count: int) -> int:
        number = entropy.for_caller(sys._getframe(1))
        return int(draw(count)) if number is None else number % (1 << count)

    module.bit_generator.randbits = randbits
