"""The generators that a map-style dataset, its transforms and a collator draw from by themselves."""

import collections
import functools
import types
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._state import rng
from .._state.protocol import Node
from .order_state import as_generator

_NEAREST = ("dataset", "transform")  # A generator with several paths is saved under these.
_ELSEWHERE = ("trainer", "_trainer")
_READERS = ("__getitem__", "__getitems__", "__call__")
_LEAVES = (type, types.ModuleType, str, bytes, int, float, types.NoneType)
_MOST_ITEMS = 256  # A longer container holds samples.
_MOST_OBJECTS = 4000


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, list | tuple | dict):
        if len(value) <= _MOST_ITEMS:
            yield from value.items() if isinstance(value, dict) else enumerate(value)
    elif isinstance(value, types.MethodType):
        yield from (("self", value.__self__), ("function", value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("function", value.func), *enumerate(value.args), *value.keywords.items())
    elif isinstance(value, types.FunctionType):
        code = value.__code__
        yield from ((name, value.__globals__.get(name)) for name in code.co_names)
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            if cell != types.CellType():
                yield name, cell.cell_contents
    elif isinstance(attributes := getattr(value, "__dict__", None), dict):
        yield from attributes.items()
        if not type(value).__module__.startswith(("torch.", "datasets.")):
            yield from ((name, getattr(type(value), name, None)) for name in _READERS)


def _find(dataset: Any, collator: Any) -> dict[str, tuple[Node, Any]]:
    """By their paths. It looks at attributes, short containers, and what functions name."""
    found = {}
    left = collections.deque([("", dataset), ("collator", collator)])
    seen = {id(dataset): dataset, id(collator): collator}
    for _ in range(_MOST_OBJECTS):
        if not left:
            break
        path, value = left.popleft()
        for name, part in _parts(value):
            if id(part) in seen or isinstance(part, _LEAVES):
                continue
            if not isinstance(name, str | int) or name in _ELSEWHERE:
                continue
            seen[id(part)] = part
            if node := as_generator(part):
                found[f"{path}/{name}"] = (node, part)
            else:
                (left.appendleft if name in _NEAREST else left.append)((f"{path}/{name}", part))
    return found


def _checksums(states: Mapping[str, Any]) -> dict[str, int]:
    return {path: zlib.crc32(repr(state).encode()) for path, state in states.items()}


class SampleGenerators:
    """Those of a loader or of a worker's fetcher, but for `others`."""

    def __init__(self, reader: Any, others: rng.Generators) -> None:
        self._reader = reader
        self._others = {id(generator) for _, generator in others.values()}
        self._awaited: dict[str, Any] = {}
        self._has_read = False
        self.search()

    def search(self) -> None:
        found = _find(self._reader.dataset, self._reader.collate_fn).items()
        self._generators = {path: pair for path, pair in found if id(pair[1]) not in self._others}
        self._awaited = {p: s for p, s in self._awaited.items() if p not in self._generators}

    def found(self) -> rng.Generators:
        return self._generators

    def forget_awaited(self) -> None:
        self._awaited = {}

    def get(self) -> dict[str, Any]:
        return rng.states_of(self._generators) | self._awaited

    def set(self, states: Mapping[str, Any]) -> None:
        rng.set_states(self._generators, states)
        self._awaited |= {p: state for p, state in states.items() if p not in self._generators}

    def before_read(self, read: Callable[[], object]) -> None:
        """Some are made as they are first needed. To restore those, it reads once in vain."""
        if self._awaited:
            states, self._awaited = self.get(), {}
            with rng.preserved():
                read()
            self.search()
            rng.set_states(self._generators, states)

    def after_read(self) -> None:
        if not self._has_read:
            self._has_read = True
            self.search()


class SamplesOfAPass(SampleGenerators):
    """Those in the training's process. The script may seed them anew before each pass."""

    def __init__(self, loader: Any, others: rng.Generators) -> None:
        super().__init__(loader, others)
        self._began = self._left = _checksums(self.get())
        self._goes_on: dict[str, bool] = {}  # From one pass to the next, if that is known.

    def leave(self) -> None:
        self.search()
        self._left = _checksums(self.get())

    def follow(self, earlier: "SamplesOfAPass") -> None:
        if earlier._awaited and earlier._reader is self._reader:
            self.set(earlier._awaited)
            self._began = _checksums(self.get())
        self._goes_on = {p: self._began.get(p) == then for p, then in earlier._left.items()}

    def state(self) -> dict[str, Any]:
        history = {"began": self._began, "goes_on": self._goes_on}
        return {"of_samples": self.get(), "of_samples_history": history}

    def adopt(self, state: Mapping[str, Any], under_way: bool) -> None:
        self.search()  # The restore may have put others in their places.
        states = state.get("of_samples", {})
        if history := state.get("of_samples_history"):
            began, self._goes_on = history["began"], history["goes_on"]
            if under_way:
                self._began = began
            else:  # One that each epoch seeds would not stand where the first epoch's began.
                states = {
                    path: each
                    for path, each in states.items()
                    if self._goes_on.get(path, self._began.get(path) == began.get(path))
                }
        self.set(states)
