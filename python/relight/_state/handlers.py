"""Finds how a value is stored: by its class when saving, by its tag when restoring."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from . import nodes
from .protocol import Kind, Node

T = TypeVar("T")

# Each is asked once the module of that name has been imported, but "dlpack" always, and last.
PLUGINS = ("torch", "numpy", "jax", "cupy", "dlpack")

_registered: dict[type, Node] = {}
_known: dict[type, Kind | Node] = {}


def register(cls: type[T], save: Callable[[T], Any], load: Callable[[Any], T]) -> None:
    """Makes instances of `cls` storable.

    `save` turns one into values that can be stored, and `load` makes a new one from them.
    """
    if not isinstance(cls, type) or not callable(save) or not callable(load):
        raise TypeError("relight.register takes a class and two functions")
    _registered[cls] = nodes.Value(nodes.class_tag(cls), save, load)
    _known.clear()


@functools.cache
def plugin(framework: str) -> Any:
    return importlib.import_module(f".._frameworks.{framework}", __package__)


def _find(cls: type) -> Any:
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
    for framework in PLUGINS:
        if framework in sys.modules and (found := plugin(framework).handler(cls)):
            return found
    return nodes.handler(cls) or plugin("dlpack").handler(cls)


def handler(cls: type) -> Kind | Node | None:
    if cls not in _known and (found := _find(cls)):
        _known[cls] = found
    return _known.get(cls)


def named(tag: str) -> Kind | Node | None:
    """Imports no module but a plug-in, whatever the checkpoint says."""
    family = tag.partition(":")[0]
    candidates = plugin(family).HANDLERS if family in PLUGINS else nodes.HANDLERS
    if family == "class":
        cls = nodes.class_named(tag)
        candidates = [*_registered.values(), handler(cls) if cls else None]
    return next((each for each in candidates if each and each.tag == tag), None)
