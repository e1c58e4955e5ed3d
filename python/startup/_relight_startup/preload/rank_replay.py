"""The further checks for an import that all of a machine's ranks are to share."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .. import seeds
from . import compare, describe, ranks
from .replay import Entry, Replay, is_repeated

_SURROUNDINGS = (
    "name",
    "python",
    "environment",
    "folder",
    "arguments",
    "processors",
    "settings",
    "arithmetic",
)


class RankReplay(Replay):
    def repeat(self, entries: Sequence[Entry]) -> None:
        entries = [{**entry, "environment": _shared(entry["environment"])} for entry in entries]
        first = entries[0]
        for entry in entries[1:]:
            if _surroundings(entry) != _surroundings(first):
                self._doubt("the ranks differ in what they do before it")
            if is_repeated(first["seeding"]) and entry["drawn_from"] != first["drawn_from"]:
                self._doubt("it draws from a generator that each rank has for itself")
        generators = seeds.generators_seeded
        with self._watching_variables():
            super().repeat(entries)
        if seeds.generators_seeded != generators:
            self._doubt("it makes a generator that each rank needs for itself")
        for variable in ranks.DIFFERING & set(os.environb):
            self._doubt(f"it sets {os.fsdecode(variable)}")
        for name in first["modules"]:
            for key, value in describe.namespace(sys.modules.get(name)).items():
                if type(value) is dict and "RELIGHT_ATTEMPT" in value:
                    self._doubt(f"{name}.{key} is a copy of the environment")

    @contextmanager
    def _watching_variables(self) -> Iterator[None]:
        """A module's globals need not show what it has made of one."""
        kind: Any = type(os.environ)
        get = kind.__getitem__

        def watched(environment: object, key: Any) -> object:
            if isinstance(key, str | bytes) and os.fsencode(key) in ranks.DIFFERING:
                self._doubt(f"it reads {os.fsdecode(key)}")
            return get(environment, key)

        kind.__getitem__ = watched
        yield
        kind.__getitem__ = get


def _shared(variables: Mapping[bytes, object]) -> dict[bytes, object]:
    return {key: value for key, value in variables.items() if not ranks.is_given_to_each(key)}


def _surroundings(entry: Entry) -> list[object]:
    # Before 2.10, PyTorch adds a temporary folder to each process's path.
    path = [compare.without_drawn(folder) for folder in entry["path"]]
    return [path, *(entry[key] for key in _SURROUNDINGS)]
