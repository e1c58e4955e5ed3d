"""Which arrays the first step gave away.

A step that donates its arrays frees those that the program began with, even where a variable still
names them. A resumed run never passes them to a step, so it would hold them beside the restored
ones for good. They cannot simply be freed either: a trainer that does not donate may go on using
them, as a reference model. So the first step is watched, and a restore frees what that donated.
"""

import json
from collections.abc import Iterable
from typing import Any

from .protocol import Kind
from .tree import Walk, dumps


class Donations:
    def __init__(self) -> None:
        self.text = "[]"  # The names, as checkpoints hold them.
        self.names: frozenset[str] = frozenset()
        self.watched: list[tuple[str, Kind, Any]] = []

    def watch(self, walks: Iterable[Walk]) -> None:
        """Holds the arrays with which step 0 begins."""
        self.watched = [each for walk in walks for each in walk.each_array() if each[1].donatable]

    def settle(self, step: int) -> None:
        """Looks once, as step 0 ends, so that the answer is the same in every run."""
        if self.watched and step > 0:
            names = [name for name, kind, array in self.watched if kind.was_donated(array)]
            self.load(dumps(sorted(names)))

    def load(self, text: str) -> None:
        self.text, self.names, self.watched = text, frozenset(json.loads(text)), []
