"""Takes up the data of an inner loop at any batch."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from .. import _abi
from .._state import nodes, rng
from .._state.rng import Generators
from . import hf_streams
from .draws import Draws
from .order_state import OrderState
from .samples import checksum

UNKNOWN = 2**63 - 1


@dataclasses.dataclass
class Pass:
    """What a source is given for one pass over its data."""

    draws: Draws
    shared: Generators  # Those that the steps may draw from too.
    refuse: Callable[[str], None]  # Says how the data has changed. It returns if that is allowed.
    version: int  # Of the state that it goes on from. Earlier ones drew otherwise.


class Source:
    total = UNKNOWN
    ahead = 0  # Of the run's count of batches, since the size of a batch changed.
    shortfall = 0  # By so many batches this pass is then shorter than the data's length.

    def __init__(self, data: Any) -> None:
        self.data = data

    def start(self, first: int, pass_: Pass) -> Iterator[Any]:
        """Called with the generators as they were when this loop first began."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What must stay as it is, by the words that name it in a message."""
        return {"number of batches": length_of(self.data)}

    def absorbs(self, state: Any) -> tuple[str, ...]:
        """Those words of `describe` whose change is no obstacle to going on from `state`."""
        return ()

    def state(self) -> Any:
        """What a new process needs beyond the batch's number, in this epoch or the next."""
        return None

    def adopt(self, state: Any, under_way: bool) -> None:
        """Takes what `state` gave in an earlier process, during this very loop or before it."""

    def generators(self) -> Generators:
        """Those of the data's own that `adopt` sets."""
        return {}

    def forget_copied_draws(self, seeded_anew: list[str]) -> None:
        """For a new rank, which has adopted another's state, and must not draw as that one does."""

    def follow(self, earlier: "Source") -> None:
        """Takes over from the source of this loop in the epoch before."""

    def leave(self) -> None:
        """The pass is over, at its end or not. It may be told so more than once."""

    def progress(self) -> dict[str, Any]:
        """The part of `state` that must not count a batch which was only read ahead."""
        return {}


class Wrapper(Source):
    """Resumes as what it wraps does."""

    def __init__(self, data: Any, inner: Source) -> None:
        super().__init__(data)
        self.inner = inner

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()

    def absorbs(self, state: Any) -> tuple[str, ...]:
        return self.inner.absorbs(state)

    def state(self) -> Any:
        return self.inner.state()

    def adopt(self, state: Any, under_way: bool) -> None:
        self.inner.adopt(state, under_way)

    def generators(self) -> Generators:
        return self.inner.generators()

    def forget_copied_draws(self, seeded_anew: list[str]) -> None:
        self.inner.forget_copied_draws(seeded_anew)

    def follow(self, earlier: Source) -> None:
        if isinstance(earlier, Wrapper):
            self.inner.follow(earlier.inner)

    def leave(self) -> None:
        self.inner.leave()

    def progress(self) -> dict[str, Any]:
        return self.inner.progress()


def length_of(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, RuntimeError, OverflowError):
        return None


def skip(items: Iterator[Any], count: int, generators: Generators, pass_: Pass) -> Iterator[Any]:
    rest = pass_.draws.read(items, generators, count)
    if (found := pass_.draws.reads) < count:
        raise _abi.mismatch(
            f"the saved state stands at batch {count}, but the data now ends after {found}. "
            "Use the original data, or a new run directory."
        )
    return rest


class Reread(Source):
    """Any iterable. The batches before the first are read, and dropped."""

    reads_batches = True

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.order_state = OrderState(data)
        self._head: int | None = None  # Of a stream that is the same at every reading.

    def start(self, first: int, pass_: Pass) -> Iterator[Any]:
        now = self.order_state.rewind()
        batches = self.begin(first, pass_)
        rng.set_states(self.order_state.generators, now)
        return self.order_state.watch(batches)

    def begin(self, first: int, pass_: Pass) -> Iterator[Any]:
        batches = iter(self.data)
        if hf_streams.within(self.data) is not None:
            batches = self._comparing_the_first(batches, pass_)
        return skip(batches, first, {**pass_.shared, **self.order_state.generators}, pass_)

    def _comparing_the_first(self, batches: Iterator[Any], pass_: Pass) -> Iterator[Any]:
        for batch in batches:
            saved, self._head = self._head, checksum(batch)
            if saved not in (None, self._head):
                pass_.refuse("the stream began with other samples")
            yield batch
            del batch
            yield from batches

    def state(self) -> dict[str, Any]:
        return {"carried": self.order_state.state(), "head": self._head}

    def adopt(self, state: Any, under_way: bool) -> None:
        if isinstance(state, Mapping) and "carried" in state:
            self.order_state.adopt(state["carried"], under_way)
            self._head = state["head"] if under_way else None

    def generators(self) -> Generators:
        return self.order_state.generators

    def forget_copied_draws(self, seeded_anew: list[str]) -> None:
        self.order_state.begin_here(seeded_anew)
        self._head = None

    def follow(self, earlier: Source) -> None:
        if isinstance(earlier, Reread):
            self.order_state.follow(earlier.order_state)


class Indexed(Source):
    def __init__(self, data: Sequence[Any]) -> None:
        super().__init__(data)
        self.total = len(data)

    def start(self, first: int, pass_: Pass) -> Iterator[Any]:
        return map(self.data.__getitem__, range(first, self.total))

    def describe(self) -> dict[str, Any]:
        return {"number of batches": self.total}  # The steps may add to a list.


def _stands_in_mid_epoch(state: Any) -> bool:
    """As far as a StatefulDataLoader's state tells."""
    return isinstance(state, dict) and state.get("_iterator_finished") is False


class Stateful(Source):
    """An iterable that knows its own position, such as torchdata's StatefulDataLoader."""

    _begun = False
    _adopted: Any = None

    def start(self, first: int, pass_: Pass) -> Iterator[Any]:
        if first == 0 and self._adopted is not None:
            self._leave_the_adopted_pass()
        self._begun = True
        return cast(Iterator[Any], iter(self.data))

    def _leave_the_adopted_pass(self) -> None:
        with rng.preserved():
            if (stream := hf_streams.within(self.data)) is not None:
                # Once given a state, it begins every pass there. So do its copies in workers.
                stream.load_state_dict({})
                self.data.load_state_dict({})
                if getattr(self.data, "persistent_workers", False):
                    iter(self.data)
            elif not self._begun and _stands_in_mid_epoch(self._adopted):
                iter(self.data)  # The last epoch ended with a `break`.
        self._adopted = None

    def describe(self) -> dict[str, Any]:
        dataset = getattr(self.data, "dataset", None)
        # A stream's own state counts samples. A loader's counts batches.
        by_samples = nodes.has_state_dict(type(dataset)) and length_of(dataset) is None
        return {
            "number of samples": length_of(dataset),
            "number of batches": length_of(self.data),
            "batch size": None if by_samples else getattr(self.data, "batch_size", None),
        }

    def state(self) -> Any:
        # Asked too early, a StatefulDataLoader would begin an epoch of its own.
        return self.data.state_dict() if self._begun else self._adopted

    def adopt(self, state: Any, under_way: bool) -> None:
        self._adopted = state
        self.data.load_state_dict(state)
        # A StatefulDataLoader rebuilds its iterator for this, and so draws now and not in `start`.
        self.data.state_dict()

    def follow(self, earlier: Source) -> None:
        if isinstance(earlier, Stateful) and earlier.data is self.data:
            self._begun, self._adopted = earlier._begun, earlier._adopted
