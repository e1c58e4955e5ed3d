"""Takes up the data of an inner loop at any batch."""

import importlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from . import _abi, _generators, _nodes

UNKNOWN = 2**63 - 1


class Source:
    """Any iterable. The batches before the first are read, and dropped."""

    total = UNKNOWN
    rescales = True  # With another number of ranks, it may go on from another batch than asked.

    def __init__(self, data: Any) -> None:
        self.data = data

    def start(self, first: int) -> Iterator[Any]:
        """Called with the generators as they were when this loop first began."""
        batches: Iterator[Any] = iter(self.data)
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


def _stands_in_mid_epoch(state: Any) -> bool:
    """As far as a StatefulDataLoader's state tells."""
    return isinstance(state, dict) and state.get("_iterator_finished") is False


class _Stateful(Source):
    """An iterable that knows its own position, such as torchdata's StatefulDataLoader."""

    _begun = False
    _adopted: Any = None

    def start(self, first: int) -> Iterator[Any]:
        if first == 0 and not self._begun and _stands_in_mid_epoch(self._adopted):
            now = _generators.capture()
            iter(
                self.data
            )  # The last epoch ended with a `break`, and this one must not go on there.
            _generators.restore(now)
        self._begun = True
        return super().start(0)

    def state(self) -> Any:
        # Asked too early, a StatefulDataLoader would begin an epoch of its own.
        return self.data.state_dict() if self._begun else self._adopted

    def adopt(self, state: Any, under_way: bool) -> None:
        self._adopted = state
        self.data.load_state_dict(state)
        # A StatefulDataLoader rebuilds its iterator for this, and so draws now and not in `start`.
        self.data.state_dict()

    def follow(self, earlier: Source) -> None:
        if isinstance(earlier, _Stateful) and earlier.data is self.data:
            self._begun, self._adopted = earlier._begun, earlier._adopted


class _WithBar(Source):
    """tqdm(loader), which resumes as its loader does."""

    def __init__(self, bar: Any) -> None:
        super().__init__(bar)
        self._inner = source_of(bar.iterable)

    def start(self, first: int) -> Iterator[Any]:
        self.data.n = self.data.last_print_n = self.data.initial = first
        return self._shown(self._inner.start(first))

    def _shown(self, batches: Iterator[Any]) -> Iterator[Any]:
        with self.data as bar:
            for batch in batches:
                yield batch
                bar.update()

    def state(self) -> Any:
        return self._inner.state()

    def adopt(self, state: Any, under_way: bool) -> None:
        self._inner.adopt(state, under_way)

    def follow(self, earlier: Source) -> None:
        if isinstance(earlier, _WithBar):
            self._inner.follow(earlier._inner)


def source_of(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if (bars := sys.modules.get("tqdm.std")) and isinstance(data, bars.tqdm):
        return _WithBar(data)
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
