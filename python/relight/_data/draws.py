"""Lets data that draws random numbers be read again to the same effect.

A sampler or a stream may draw from a generator that the steps draw from too. Reading it again
does not run the steps, so wherever they had moved the generator, its state is noted.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._state import rng
from .._state.rng import Generators

_MOST_NOTES = 64  # Every snapshot of the epoch carries them. From then on the data draws apart.
_FOREVER = 2**63 - 1
_END = object()


class Draws:
    """Of one pass over the data."""

    def __init__(
        self, may_draw_apart: Callable[[], bool], saved: Mapping[str, Any] | None = None
    ) -> None:
        self._may_draw_apart = may_draw_apart  # If not, the pass is plain and cannot be read again.
        saved = saved or {}
        self._notes: dict[int, dict[str, Any]] = dict(saved.get("notes", {}))  # By read.
        self._reached: int = saved.get("reached", 0)  # The reads that any process has done.
        self._apart: list[str] = list(saved.get("apart", ()))
        self._generators: Generators = {}
        self._left: dict[str, Any] = {}  # As the data left them.
        self.reads = 0  # By this process.

    def state(self) -> dict[str, Any]:
        return {"notes": self._notes, "reached": self._reached, "apart": self._apart}

    def met_the_steps(self) -> bool:
        """Whether what the data drew in this pass depends on what the steps did."""
        return bool(self._notes)

    def isolate(self) -> None:
        """The whole pass draws as if no step came between its reads."""
        self._notes, self._reached, self._apart = {}, _FOREVER, []

    def read(self, items: Iterator[Any], generators: Generators, skip: int) -> Iterator[Any]:
        """Call it with the generators as the pass began. It drops `skip` items at once."""
        self._generators = generators
        for _ in range(skip):
            self._set(self._notes.get(self.reads, {}))
            if next(items, _END) is _END:
                break
            self.reads += 1
        if not generators:
            return items
        self._reached = max(self._reached, self.reads)
        self._left = self._get()
        return self._rest(items)

    def _rest(self, items: Iterator[Any]) -> Iterator[Any]:
        while True:
            item = self._again(items) if self.reads < self._reached else self._anew(items)
            self.reads += 1
            self._reached = max(self._reached, self.reads)
            if item is _END:
                return
            yield item
            del item

    def _again(self, items: Iterator[Any]) -> Any:
        now = self._get()
        self._set(self._left | self._notes.get(self.reads, {}))
        item = next(items, _END)
        self._left = self._get()
        self._set(now)
        return item

    def _anew(self, items: Iterator[Any]) -> Any:
        before, noted = self._get(), {}
        if len(self._notes) >= _MOST_NOTES:
            if not self._apart and not self._may_draw_apart():
                return next(items, _END)
            for name in {name for note in self._notes.values() for name in note}:
                if name not in self._apart and name in before:
                    node, generator = self._generators[name]
                    rng.seed(generator, zlib.crc32(repr(before[name]).encode()))
                    noted[name] = self._left[name] = node.split(generator)
            self._apart += sorted(noted)
        apart = [name for name in self._apart if name in before]
        self._set({name: self._left[name] for name in apart})
        item = next(items, _END)
        for name, after in self._get().items():
            if name in apart:
                self._set({name: before[name]})
            elif after == before[name]:
                continue
            elif before[name] != self._left[name]:
                noted[name] = before[name]
            self._left[name] = after
        if noted:
            self._notes[self.reads] = dict(sorted(noted.items()))
        return item

    def _get(self) -> dict[str, Any]:
        return rng.states_of(self._generators)

    def _set(self, states: Mapping[str, Any]) -> None:
        rng.set_states(self._generators, states)
