"""What an epoch loop must remember to be taken up in the middle of an epoch."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from . import _generators, _tree
from ._batches import Source
from ._protocol import Node

_MOST_OUTER = 8  # Every snapshot of the epoch carries them.


class Position:
    def __init__(self, generators: Mapping[str, tuple[Node, Any]], values: dict[str, Any]) -> None:
        self._generators, self._values = generators, values
        self._sources: dict[int, Source] = {}  # By the loop's number within its epoch.
        self._unclaimed: dict[int, Any] = {}  # Saved by sources that this process has yet to see.
        self.loop: int | None = None  # The latest of this epoch.
        self._loop_began: str | None = None  # The generators at that moment.
        self._outer: list[list[str]] = []  # What the code before each inner loop found.

    def state(self) -> dict[str, Any]:
        sources = {loop: source.state() for loop, source in self._sources.items()}
        sources.update(self._unclaimed)
        return {
            "loop": self.loop,
            "loop_began": self._loop_began,
            "outer": self._outer[: 0 if self.loop is None else self.loop + 1],
            "sources": {loop: sources[loop] for loop in sorted(sources) if sources[loop]},
        }

    def put(self, state: dict[str, Any]) -> None:
        self.loop, self._loop_began = state["loop"], state["loop_began"]
        self._outer = state["outer"]
        self._unclaimed = {n: s for n, s in state["sources"].items() if n not in self._sources}

    def end_epoch(self) -> None:
        self.loop, self._loop_began, self._outer = None, None, []

    def pass_outer_code(self, loop: int, replaying: bool) -> None:
        """Before the code that leads to an inner loop. Replayed, it draws and decides as it did."""
        if replaying and loop < len(self._outer):
            self._restore(self._outer[loop][0])
            self._values.update(json.loads(self._outer[loop][1]))
        elif not replaying and loop == len(self._outer) < _MOST_OUTER:
            scalars = {k: v for k, v in self._values.items() if type(v) in _tree.SCALARS}
            self._outer.append([self._capture(), _tree.dumps(scalars)])

    def enter(self, loop: int, source: Source, resumed: bool) -> None:
        if loop in self._sources:
            source.follow(self._sources[loop])
        self._sources[loop] = source
        if loop in self._unclaimed:
            with self._as_the_loop_began():
                source.adopt(self._unclaimed.pop(loop), under_way=resumed)
        if not resumed:
            self.loop, self._loop_began = loop, self._capture()

    def start(self, source: Source, first: int) -> Iterator[Any]:
        with self._as_the_loop_began() if first > 0 else contextlib.nullcontext():
            return source.start(first)

    @contextlib.contextmanager
    def _as_the_loop_began(self) -> Iterator[None]:
        """A shuffle is drawn as it was then, and the steps go on from where they are now."""
        now = self._capture()
        self._restore(self._loop_began or now)
        yield
        self._restore(now)

    def _capture(self) -> str:
        tracked = {path: node.split(found) for path, (node, found) in self._generators.items()}
        return _tree.dumps([_generators.capture(), tracked])

    def _restore(self, text: str) -> None:
        everyones, tracked = json.loads(text)
        _generators.restore(everyones)
        for path, (node, generator) in self._generators.items():
            if path in tracked:
                node.join(tracked[path], generator)
