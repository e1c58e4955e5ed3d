"""The seed that supervise() gives the global generators. Each run has its own."""

import ctypes
import enum
import importlib.abc
import importlib.machinery
import os
import random
import sys
from types import ModuleType
from typing import Any

from .. import _abi
from .._abi import process
from .._state import rng
from . import imports, in_place


class Default(enum.Enum):
    DRAWN = "drawn for each run"


_used: int | None = None
_is_drawn = False


def use(seed: int | Default | None) -> None:
    global _used, _is_drawn
    _is_drawn = isinstance(seed, Default)
    _used = int(os.environ[in_place.SEED_VARIABLE]) if isinstance(seed, Default) else seed
    if _used is not None:
        random.seed(_used)
        for name in rng.MODULES:
            if name in sys.modules:
                _seed_module(sys.modules[name], _used)
        imports.observe(_seed_on_import)
        if generators := sys.modules.get("_relight_startup.preload.generators"):
            generators.note_seeded("supervise", _used)


def adopt(seed: int) -> None:
    """Takes the seed that the process began with for the run's, unless `use` has seeded it since."""
    global _used, _is_drawn
    if _used is None:
        _used, _is_drawn = seed, True


def to_save() -> int | None:
    return _used if _used is not None and 0 <= _used < 2**32 else None


def generators_for_digest() -> dict[str, Any]:
    """The global ones, but for Python's and NumPy's if they hold nothing but the seed."""
    states = rng.capture()
    if (number := to_save()) is None:
        return states
    with rng.preserved():
        random.seed(number)
        if "numpy.random" in states:
            _seed_module(sys.modules["numpy.random"], number)
        seeded = rng.capture()
    return {name: s for name, s in states.items() if name == "torch" or s != seeded[name]}


def settle(run: ctypes.c_void_p, own_state: dict[str, Any] | None) -> None:
    """Returns only if the program began with the seed of the run whose saved state this is."""
    if _is_drawn:
        saved = -1 if own_state is None else own_state.get("seed", 0)  # Once all runs had 0.
        if not process.is_supervised() and saved not in (-1, None, _used):
            in_place.start_again(run, saved)
        _abi.check(
            _abi.library().relight_settle_seed(run, _used, _used if saved is None else saved)
        )


def _seed_module(module: ModuleType, number: int) -> None:
    if module.__name__ == "torch":
        module.manual_seed(number)
    else:
        module.seed(number % 2**32)


def _seed_on_import(spec: importlib.machinery.ModuleSpec) -> None:
    if spec.name in rng.MODULES and spec.loader is not None and _used is not None:
        spec.loader = _SeedingLoader(spec.loader, _used)


class _SeedingLoader(importlib.abc.Loader):
    """Loads a module as `loader` does, and then seeds it."""

    def __init__(self, loader: importlib.abc.Loader, number: int) -> None:
        self._loader, self._number = loader, number

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _seed_module(module, self._number)
