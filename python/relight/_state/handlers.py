"""Finds how a value is stored: by its class when saving, by its tag when restoring."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .._frameworks import dlpack
from . import nodes
from .protocol import Kind, Node

T = TypeVar("T")

# A framework's module, and the plug-in that is asked once it has been imported. See protocol.py.
PLUGINS = {
    "torch": ".._frameworks.torch",
    "numpy": ".._frameworks.numpy",
    "jax": ".._frameworks.jax",
    "cupy": ".._frameworks.cupy",
    "dlpack": ".._frameworks.dlpack",  # No module: it is asked last, whatever is imported.
}

_registered: dict[type, Node] = {}
known: dict[type, Kind | Node] = {}


class _Registered(Node):
    mutable = False
    standalone = True

    def __init__(self, cls: type, save: Callable[[Any], Any], load: Callable[[Any], Any]) -> None:
        self.tag = nodes.class_tag(cls)
        self._save, self._load = save, load

    def split(self, value: Any) -> Any:
        return self._save(value)

    def join(self, tree: Any, shell: Any) -> Any:
        return self._load(tree)


def register(cls: type[T], save: Callable[[T], Any], load: Callable[[Any], T]) -> None:
    """Makes instances of `cls` storable.

    `save` turns one into values that can be stored, and `load` makes a new one from them.
    """
    if not isinstance(cls, type) or not callable(save) or not callable(load):
        raise TypeError("relight.register takes a class and two functions")
    _registered[cls] = _Registered(cls, save, load)
    known.clear()


def _plugin(framework: str) -> Any:
    return importlib.import_module(PLUGINS[framework], __package__)


def _find(cls: type) -> Kind | Node | None:
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
    for framework in PLUGINS:
        if framework in sys.modules and (found := _plugin(framework).handler(cls)):
            assert isinstance(found, Kind | Node)
            return found
    return nodes.handler(cls) or dlpack.handler(cls)


def handler(cls: type) -> Kind | Node | None:
    if cls not in known and (found := _find(cls)):
        known[cls] = found
    return known.get(cls)


def named(tag: str) -> Kind | Node | None:
    """Imports no module but a plug-in, whatever the checkpoint says."""
    for node in _registered.values():
        if node.tag == tag:
            return node
    family = tag.partition(":")[0]
    if family == "class":
        cls = nodes.class_named(tag)
        found = handler(cls) if cls else None
        return found if found and found.tag == tag else None
    if family in PLUGINS:
        found = _plugin(family).named(tag)
        return found if isinstance(found, Kind | Node) else None
    return nodes.named(tag)
