"""The seed that supervise() gives the global generators. Each run has its own."""

import ctypes
import enum
import os
from typing import Any

from .. import _abi
from .._state import rng

_VARIABLE = "_RELIGHT_SEED"  # By the supervisor.


class Default(enum.Enum):
    DRAWN = "drawn for each run"


_used: int | None = None
_is_drawn = False


def use(seed: int | Default | None) -> None:
    global _used, _is_drawn
    _is_drawn = isinstance(seed, Default)
    _used = int(os.environ[_VARIABLE]) if isinstance(seed, Default) else seed
    if _used is not None:
        rng.seed(_used)


def to_save() -> int | None:
    return _used if _used is not None and 0 <= _used < 2**32 else None


def settle(run: ctypes.c_void_p, own_state: dict[str, Any] | None) -> None:
    """Returns only if the program began with the seed of the run whose saved state this is."""
    if _is_drawn:
        saved = -1 if own_state is None else own_state.get("seed", 0)  # Once all runs had 0.
        _abi.check(
            _abi.library().relight_settle_seed(run, _used, _used if saved is None else saved)
        )
