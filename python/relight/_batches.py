"""Takes up the data of an inner loop at any batch."""

import importlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _abi, _nodes

UNKNOWN = 2**63 - 1


class Source:
    """Any iterable. The batches before the first are read, and dropped."""

    total = UNKNOWN

    def __init__(self, data: Any) -> None:
        self.data = data

    def start(self, first: int) -> Iterator[Any]:
        """Called with the generators as they were when this loop first began."""
        batches = iter(self.data)
        if (found := sum(1 for _ in itertools.islice(batches, first))) < first:
            raise too_short(found, first)
        return batches

    def state(self) -> Any:
        """What a new process needs beyond the batch's number, in this epoch or the next."""
        return None

    def adopt(self, state: Any, under_way: bool) -> None:
        """Takes what `state` gave in an earlier process, during this very loop or before it."""

    def follow(self, earlier: "Source") -> None:
        """Takes over from the source of this loop in the epoch before."""


def too_short(found: int, first: int) -> _abi.Error:
    return _abi.Error(
        f"the saved state stands at batch {first}, but the data now ends after {found}. "
        "Use the original data and batch size, or a new run directory.",
        _abi.BAD_CHECKPOINT,
    )


class _Indexed(Source):
    def __init__(self, data: Sequence[Any]) -> None:
        super().__init__(data)
        self.total = len(data)

    def start(self, first: int) -> Iterator[Any]:
        return map(self.data.__getitem__, range(first, self.total))


class _Stateful(Source):
    """An iterable that knows its own position, such as torchdata's StatefulDataLoader."""

    _begun = False
    _adopted: Any = None

    def start(self, first: int) -> Iterator[Any]:
        self._begun = True
        return iter(self.data)

    def state(self) -> Any:
        # Asked too early, a StatefulDataLoader would begin an epoch of its own.
        return self.data.state_dict() if self._begun else self._adopted

    def adopt(self, state: Any, under_way: bool) -> None:
        self._adopted = state
        self.data.load_state_dict(state)

    def follow(self, earlier: Source) -> None:
        if isinstance(earlier, _Stateful) and earlier.data is self.data:
            self._begun, self._adopted = earlier._begun, earlier._adopted


def source_of(data: Any) -> Source:
    if isinstance(data, int):
        return _Indexed(range(data))
    if isinstance(data, Sequence):
        return _Indexed(data)
    if not hasattr(data, "__iter__") and not hasattr(data, "__getitem__"):
        raise TypeError(f"run.batches takes a count or an iterable, not a {type(data).__name__}")
    if "torch" in sys.modules:
        loader = importlib.import_module("._torch.loader", __package__).source_of(data)
        if isinstance(loader, Source):
            return loader
    return _Stateful(data) if _nodes.has_state_dict(type(data)) else Source(data)


class Position:
    """The inner loops' share of the state."""

    def __init__(self, capture: Callable[[], str], restore: Callable[[str], None]) -> None:
        self._capture, self._restore = capture, restore
        self._sources: dict[int, Source] = {}  # By the loop's number within its epoch.
        self._unclaimed: dict[int, Any] = {}
        self.loop: int | None = None  # The latest of this epoch.
        self.epoch_began: str | None = None  # The generators at that moment.
        self._loop_began: str | None = None

    def state(self) -> dict[str, Any]:
        sources = {loop: source.state() for loop, source in self._sources.items()}
        sources.update(self._unclaimed)
        return {
            "loop": self.loop,
            "epoch_began": self.epoch_began,
            "loop_began": self._loop_began,
            "sources": {loop: sources[loop] for loop in sorted(sources) if sources[loop]},
        }

    def put(self, state: dict[str, Any]) -> None:
        self.loop = state["loop"]
        self.epoch_began, self._loop_began = state["epoch_began"], state["loop_began"]
        self._unclaimed = {n: s for n, s in state["sources"].items() if n not in self._sources}

    def end_epoch(self) -> None:
        self.loop = self.epoch_began = self._loop_began = None

    def enter(self, loop: int, source: Source, resumed: bool) -> None:
        if loop in self._sources:
            source.follow(self._sources[loop])
        self._sources[loop] = source
        if loop in self._unclaimed:
            source.adopt(self._unclaimed.pop(loop), under_way=resumed)
        if not resumed:
            self.loop, self._loop_began = loop, self._capture()

    def start(self, source: Source, first: int) -> Iterator[Any]:
        if first == 0 or self._loop_began is None:
            return source.start(first)
        # The shuffle is drawn as it was then, and the steps go on from where they are now.
        now = self._capture()
        self._restore(self._loop_began)
        batches = source.start(first)
        self._restore(now)
        return batches
