"""What the callbacks for Lightning and Hugging Face share.

Neither framework can resume in mid-epoch with the same bits, and neither has a hook from which to
do so. Each callback therefore drives its trainer's loop, piece by piece, from `Run.epochs`.
"""

import contextlib
import copy
import itertools
import os
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from . import _abi, _batches
from ._process import say
from ._run import Run

# Run.epochs is given more than any trainer will do, since the trainer says when it is done. A
# finished run continues when that number has grown, so the trainer's own limits are added to it.
FAR = 2**40

_MISSING = object()
_used: set[str] = set()


class Plan:
    """The arguments of a Run that is opened once the trainer is ready."""

    def __init__(
        self,
        dir: str | os.PathLike[str],
        options: Mapping[str, object] | None,
        fingerprint: str,
        tracked: dict[str, Any],
    ) -> None:
        self._dir = os.path.abspath(dir)
        self._options, self._fingerprint, self._tracked = options, fingerprint, tracked

    def claim(self) -> bool:
        """Whether this training may have the directory. A second would restore the first's state."""
        # A supervisor has one directory, whichever the program asks for.
        key = os.environ.get("RELIGHT_SOCKET") or os.environ.get("RELIGHT_DIR") or self._dir
        if key in _used:
            say("warning: only this program's first training is saved; a fault repeats this one")
            return False
        _used.add(key)
        return True

    @contextlib.contextmanager
    def open(self) -> Iterator[Run]:
        options, fingerprint = self._options, self._fingerprint
        with Run(self._dir, options=options, fingerprint=fingerprint, **self._tracked) as run:
            yield run
            run.finish()  # The framework's own loop has ended, and no error was caught around it.


@contextlib.contextmanager
def replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    """Gives one object other attributes for a while."""
    before = {name: vars(owner).get(name, _MISSING) for name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _MISSING:
                del vars(owner)[name]
            else:
                vars(owner)[name] = value


def require(owner: Any, framework: str, *names: str) -> None:
    for name in names:
        if not hasattr(owner, name):
            raise _abi.Error(
                f"Relight's callback needs {framework}: this {type(owner).__name__} has no {name}",
                _abi.ENVIRONMENT,
            )


def length_of(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError, OverflowError):
        return None


def report(run: Run, metrics: Mapping[str, Any]) -> None:
    for name, value in metrics.items():
        if isinstance(value, int | float) or (torch.is_tensor(value) and value.numel() == 1):
            run.metric(name, float(value))


def _swap_generators(states: tuple[Any, ...] | None) -> tuple[Any, ...]:
    """Sets the host's global generators, and gives what they were."""
    numpy = sys.modules.get("numpy.random")
    before = (random.getstate(), torch.get_rng_state(), numpy and numpy.get_state(legacy=False))
    if states is not None:
        random.setstate(states[0])
        torch.set_rng_state(states[1])
        if numpy and states[2]:
            numpy.set_state(states[2])
    return before


def _isolated(data: Any, seed: int) -> Iterator[Any]:
    """Reads `data` under generators of its own, so that reading it again gives the same."""
    trainers = _swap_generators(None)
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed)
    own = _swap_generators(trainers)
    batches = None
    while True:
        trainers = _swap_generators(own)
        try:
            batches = iter(data) if batches is None else batches
            batch = next(batches, _MISSING)
        finally:
            own = _swap_generators(trainers)
        if batch is _MISSING:
            return
        yield batch


class Groups(_batches.Source):
    """A loader's batches in lists of `size`, each with whether it is the last.

    It gives no more than `length` batches, if that is known, and leaves out `skip` lists.
    """

    def __init__(self, loader: Any, length: int | None, size: int = 1, skip: int = 0) -> None:
        super().__init__(loader)
        self._inner = _batches.source_of(loader)
        self._inner.rescales = False  # The trainer counts the batches too.
        self._length, self._size, self._skip = length, size, skip
        self._before_peek: Any = _MISSING
        if length is not None:
            self.total = max(-(-length // size) - skip, 0)

    def start(self, first: int) -> Iterator[tuple[list[Any], bool]]:
        done = (first + self._skip) * self._size
        if type(self._inner) is _batches.Source:
            self._inner.data = _isolated(self.data, int(torch.randint(2**32, (), device="cpu")))
        if type(self.data).__module__.startswith("torchdata."):
            # It draws its seed twice after it was given the state of an epoch's end.
            with torch.random.fork_rng(devices=[]):
                batches = self._inner.start(done)
            torch.empty((), dtype=torch.int64, device="cpu").random_()
        else:
            batches = self._inner.start(done)
        return self._peeking(batches) if self._length is None else self._counting(batches, done)

    def _counting(self, batches: Iterator[Any], done: int) -> Iterator[tuple[list[Any], bool]]:
        assert self._length is not None
        while group := list(itertools.islice(batches, min(self._size, self._length - done))):
            done += len(group)
            if done == self._length == length_of(self.data):
                next(batches, None)  # Only then does a stateful loader know that it has ended.
            yield group, done == self._length

    def _peeking(self, batches: Iterator[Any]) -> Iterator[tuple[list[Any], bool]]:
        group = list(itertools.islice(batches, self._size))
        while group:
            self._before_peek = copy.deepcopy(self._inner.state())
            following = list(itertools.islice(batches, self._size))
            if not following:
                self._before_peek = _MISSING
            yield group, not following
            group = following

    def __iter__(self) -> Iterator[tuple[list[Any], bool]]:
        return self.start(0)

    def state(self) -> Any:
        return self._inner.state() if self._before_peek is _MISSING else self._before_peek

    def adopt(self, state: Any, under_way: bool) -> None:
        self._inner.adopt(state, under_way)

    def follow(self, earlier: _batches.Source) -> None:
        if isinstance(earlier, Groups):
            self._inner.follow(earlier._inner)
