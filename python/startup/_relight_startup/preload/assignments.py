"""Attributes that the program assigns. An import that assigns one too must not get ahead of it."""

import contextlib
import re
import sys
from collections.abc import Iterable, Mapping

from . import describe

_ASSIGNED = re.compile(rb"""(?<!self)\.(\w+)\s*=(?!=)|setattr\([\w.]+,\s*["'](\w+)""")


class Assignments:
    def __init__(self) -> None:
        self._files: set[str] = set()
        self._names: set[str] = set()
        self._modules: set[str] = set()  # That have been searched for all of those names.
        self._watched: list[tuple[Mapping[str, object], str]] = []
        self._values: list[object] = []

    def note(self, own_files: Iterable[str]) -> None:
        """Before an import."""
        for path in set(own_files) - self._files:
            self._files.add(path)
            with contextlib.suppress(OSError), open(path, "rb") as file:
                names = {(a or b).decode() for a, b in _ASSIGNED.findall(file.read())}
                if not names <= self._names:
                    self._names, self._modules, self._watched = self._names | names, set(), []
        for name in sys.modules.keys() - self._modules if self._names else ():
            self._modules.add(name)
            held = describe.namespace(sys.modules[name])
            classes = [value for value in held.values() if issubclass(type(value), type)]
            for space in (held, *map(describe.namespace, classes)):
                self._watched += [(space, key) for key in space.keys() & self._names]
        self._values = [space.get(key) for space, key in self._watched]

    def changed(self) -> str | None:
        """After it."""
        for (space, key), value in zip(self._watched, self._values, strict=True):
            if space.get(key) is not value:
                return key
        return None
