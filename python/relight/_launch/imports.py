"""Watching imports: the supervisor hears of each module's file, so that an edit shows."""

import importlib.abc
import importlib.machinery
import os
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

from .. import _abi
from .._abi import process

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_noted: set[str] = set()


class Observer(importlib.abc.MetaPathFinder):
    """Finds what the finders behind it would."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                self.found(spec)
                return spec
        return None

    def found(self, spec: importlib.machinery.ModuleSpec) -> None:
        raise NotImplementedError

    def install(self) -> None:
        """In place of any other of its class."""
        sys.meta_path[:] = [self, *(each for each in sys.meta_path if type(each) is not type(self))]


class _NoteOnImport(Observer):
    def found(self, spec: importlib.machinery.ModuleSpec) -> None:
        _note(spec.origin)


def loaded_files() -> Iterator[str]:
    for module in list(sys.modules.values()):
        if type(module) is ModuleType:  # Any question may make a lazy one load.
            yield str(vars(module).get("__file__"))


def note_modules() -> None:
    """Those that are loaded, and those to come."""
    if process.is_supervised():
        for path in loaded_files():
            _note(path)
        _NoteOnImport().install()


def _note(path: object) -> None:
    if not isinstance(path, str) or not path.endswith(".py") or path in _noted:
        return
    _noted.add(path)
    if not path.startswith(STANDARD_LIBRARY) or "-packages" in path:
        _abi.library().relight_note_source(os.fsencode(os.path.abspath(path)))
