"""Watching imports: the supervisor hears of each module's file, so that an edit shows."""

import importlib.abc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from .. import _abi
from .._abi import process

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PRELOADED = "_relight_startup.preload.preloaded"
_noted: set[str] = set()


class _Observer(importlib.abc.MetaPathFinder):
    """Finds what the finders behind it would, and shows that to `found`."""

    def __init__(self, found: Callable[[ModuleSpec], None]) -> None:
        self.found = found

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                self.found(spec)
                return spec
        return None


def observe(found: Callable[[ModuleSpec], None]) -> None:
    """Has `found` called, once, with each module that is about to be imported."""
    others = [each for each in sys.meta_path if getattr(each, "found", None) is not found]
    sys.meta_path[:] = [_Observer(found), *others]


def loaded_files() -> Iterator[str]:
    yield from _preloaded_files()
    last = getattr(sys.modules.get(_PRELOADED), "last_module", None)
    # In one call of built-in functions, since another thread may import.
    names = list(iter(reversed(sys.modules).__next__, last))
    for module in map(sys.modules.get, ["__main__", *names]):
        if type(module) is ModuleType:  # Any question may make a lazy one load.
            yield str(vars(module).get("__file__"))


def _preloaded_files() -> list[str]:
    return str(getattr(sys.modules.get(_PRELOADED), "files", "")).split("\0")


def note_modules() -> None:
    """Those that are loaded, and those to come."""
    if process.is_supervised():
        _noted.update(_preloaded_files())  # By the first worker.
        for path in loaded_files():
            _note(path)
        observe(_note_import)


def _note_import(spec: ModuleSpec) -> None:
    _note(spec.origin or "")


def _note(path: str) -> None:
    if not path.endswith(".py") or path in _noted:
        return
    _noted.add(path)
    if not path.startswith(STANDARD_LIBRARY) or "-packages" in path:
        _abi.library().relight_note_source(os.fsencode(os.path.abspath(path)))
