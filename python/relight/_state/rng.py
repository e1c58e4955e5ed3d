"""The generators that a process has without asking: Python's, NumPy's and PyTorch's."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import random
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._launch import imports
from . import nodes

# Each of these plug-ins has global_state() and set_global_state(state).
_PLUGINS = {"numpy.random": "_frameworks.numpy", "torch": "_frameworks.torch.generators"}


def _plugin(framework: str) -> Any:
    name = f"relight.{_PLUGINS[framework]}"
    return sys.modules.get(name) or importlib.import_module(name)


def capture() -> dict[str, Any]:
    """As plain JSON."""
    states = {name: _plugin(name).global_state() for name in _PLUGINS if name in sys.modules}
    return {"python": nodes.RANDOM.split(random), **states}


def drawn_from(number: int | None) -> dict[str, Any]:
    """Leaves out Python's and NumPy's if they hold nothing but this seed."""
    states = capture()
    if number is None:
        return states
    random.seed(number)
    if "numpy.random" in states:
        _seed_module(sys.modules["numpy.random"], number)
    seeded = capture()
    restore(states)
    return {
        name: state for name, state in states.items() if name == "torch" or state != seeded[name]
    }


def restore(states: dict[str, Any]) -> None:
    nodes.RANDOM.join(states["python"], random)
    for name in _PLUGINS:
        if name in states and (name in sys.modules or importlib.util.find_spec(name.split(".")[0])):
            _plugin(name).set_global_state(states[name])


def seed(number: int) -> None:
    """Also seeds the frameworks that are yet to be imported, as they are."""
    random.seed(number)
    for name in _PLUGINS:
        if name in sys.modules:
            _seed_module(sys.modules[name], number)
    _SeedOnImport(number).install()


def _seed_module(module: ModuleType, number: int) -> None:
    if module.__name__ == "torch":
        module.manual_seed(number)
    else:
        module.seed(number % 2**32)


class _SeedOnImport(imports.Observer):
    def __init__(self, number: int) -> None:
        self._number = number

    def found(self, spec: importlib.machinery.ModuleSpec) -> None:
        if spec.name in _PLUGINS and spec.loader is not None:
            spec.loader = _Then(spec.loader, lambda made: _seed_module(made, self._number))


class _Then(importlib.abc.Loader):
    """Loads a module as `loader` does, and then calls `then` with it."""

    def __init__(self, loader: importlib.abc.Loader, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)
