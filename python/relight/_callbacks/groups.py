"""A loader's batches as the steps of a framework's trainer."""

import copy
import enum
import itertools
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .._data.sources import Pass, Reread, Source, Stateful, Wrapper, length_of
from .._loops.batches import source_of
from .._state import rng

Group = tuple[list[Any], bool]
_MISSING = object()


class Reading(enum.Enum):
    """How far a trainer reads beyond what it trains on. Data that draws comes out differently."""

    AS_NEEDED = enum.auto()
    ONE_AHEAD = enum.auto()  # As Accelerate does.
    PAST_THE_END = enum.auto()  # As the callbacks did at first. A run that began so goes on so.


def _start_as_version_0(source: Source, first: int, pass_: Pass) -> Iterator[Any]:
    """It read a stream under generators of its own."""
    seed = int(torch.randint(2**32, (), device="cpu"))
    with rng.preserved():
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed(seed)
        pass_.draws.isolate()
        return source.start(first, pass_)


class Groups(Wrapper):
    """A loader's batches in lists of `size`, each with whether it is the last.

    It gives no more than `length` batches, if that is known, and leaves out `skip` batches.
    """

    def __init__(
        self, loader: Any, length: int | None, reading: Reading, size: int = 1, skip: int = 0
    ) -> None:
        super().__init__(loader, source_of(loader))
        self._length, self._size, self._skip = length, size, skip
        self._reading = reading
        self._before_peek: Any = _MISSING
        self._progress: dict[str, Any] = {}  # Before the peek too.
        self.done: int | None = None  # Once begun: the batches of the epoch that it will not give.

    def start(self, first: int, pass_: Pass) -> Iterator[Group]:
        inner, counted = self.inner, first * self._size + self._skip
        if pass_.version == 0 and isinstance(inner, Reread) and inner.reads_batches:
            batches = _start_as_version_0(inner, counted, pass_)
        elif isinstance(inner, Stateful) and type(self.data).__module__.startswith("torchdata."):
            # It draws its seed twice after it was given the state of an epoch's end.
            with torch.random.fork_rng(devices=[]):
                batches = inner.start(counted, pass_)
            torch.empty((), dtype=torch.int64, device="cpu").random_()
        elif self._skip and pass_.version > 0:
            with rng.preserved():  # The training that began this epoch has drawn for it.
                batches = inner.start(counted, pass_)
        else:
            batches = inner.start(counted, pass_)
        self.done = counted + inner.ahead + inner.shortfall
        one_ahead = self._reading is Reading.ONE_AHEAD
        if self._length is None:
            return self._peeking(batches, 1 if one_ahead else self._size)
        if one_ahead and isinstance(inner, Reread) and inner.reads_batches:
            pairs = itertools.pairwise(itertools.chain(batches, [None]))
            batches = (batch for batch, _ in pairs)
        return self._counting(batches, self.done, self._length)

    def _counting(self, batches: Iterator[Any], done: int, length: int) -> Iterator[Group]:
        # Only then does a stateful loader know that it has ended.
        reads_the_end = self._reading is Reading.PAST_THE_END or isinstance(self.inner, Stateful)
        while group := list(itertools.islice(batches, max(min(self._size, length - done), 0))):
            done += len(group)
            if reads_the_end and done == length == length_of(self.data):
                next(batches, None)
            yield group, done == length

    def _peeking(self, batches: Iterator[Any], ahead: int) -> Iterator[Group]:
        following = list(itertools.islice(batches, ahead))
        while following:
            group = [*following, *itertools.islice(batches, self._size - len(following))]
            if isinstance(self.inner, Stateful):
                self._before_peek = copy.deepcopy(self.inner.state())
            self._progress = self.inner.progress()
            following = list(itertools.islice(batches, ahead))
            if not following:
                self._before_peek = _MISSING
            yield group, not following

    def __iter__(self) -> Iterator[Group]:
        raise TypeError("only run.batches reads these")

    def leave(self) -> None:
        self._progress = {}
        super().leave()

    def state(self) -> Any:
        if self._progress:
            return self.inner.state() | self._progress
        return self.inner.state() if self._before_peek is _MISSING else self._before_peek
