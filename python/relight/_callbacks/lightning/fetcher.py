"""Gives Lightning's fit loop the batches of a Run, and draws as Lightning's own fetcher would.

Lightning begins a pass as soon as it has made a loader. The first epoch goes on with that pass, after
the hooks for its start. A later epoch drops it and begins another.
"""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from ..._data.sources import Pass
from ..._frameworks.patching import replaced
from ..._loops.run import Run
from ..groups import Group, Groups, Reading
from .place import Place


class _Probe:
    fetched, is_begun = 0, False

    def __iter__(self) -> Iterator[Any]:
        self.is_begun = True
        return iter(())


def epoch_begins_a_pass(loop: Any) -> bool:
    loop.epoch_loop.on_run_start(probe := _Probe())
    return probe.is_begun


def _draws_are_known(loader: Any) -> bool:
    return (
        type(loader).__iter__ is DataLoader.__iter__
        and not isinstance(loader.dataset, IterableDataset)
        and loader.generator is None
        and type(loader.batch_sampler) is BatchSampler
        and type(loader.batch_sampler.sampler).__module__.startswith("torch.")
    )


def _draw_for_a_pass(loader: Any) -> None:
    """The workers' seed, and the shuffle if there are workers to ask for it."""
    torch.empty((), dtype=torch.int64, device="cpu").random_()
    if loader.num_workers and getattr(loader.batch_sampler.sampler, "generator", True) is None:
        next(iter(loader.batch_sampler), None)


class _DrawnFor(Groups):
    """A pass for which `_draw_for_a_pass` has drawn, from the generator's state `before`."""

    def __init__(self, loader: Any, length: int | None, before: torch.Tensor) -> None:
        super().__init__(loader, length, Reading.AS_NEEDED)
        self._before = before

    def start(self, first: int, pass_: Pass) -> Iterator[Group]:
        if not self.data.num_workers:
            with replaced(self.data, generator=torch.Generator()):
                return super().start(first, pass_)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._before)
            return super().start(first, pass_)


class Fetcher:
    """Stands in for Lightning's, which begins to read its loaders before the restore."""

    def __init__(self, loop: Any, own: Any, place: Place | None) -> None:
        """`own` is Lightning's. There is a `place` once the run has begun."""
        self._loop, self._own, self._place = loop, own, place
        self._groups: Iterator[Any] = iter(())
        self._peeked: list[Any] = []
        self.done = False
        self.before_draws: torch.Tensor | None = None

    def setup(self, combined: Any) -> None:
        self._combined = combined
        # It has no length without an iterator.
        mode = sys.modules[type(self._loop).__module__]._SUPPORTED_MODES[combined._mode]
        combined._iterator = mode["iterator"](combined.flattened, combined.limits)

    def __iter__(self) -> "Fetcher":
        """Lightning calls it when it has made the loaders."""
        loaders = self._combined.flattened
        if epoch_begins_a_pass(self._loop):
            if self._place is None or self._place.reads_as_plain:
                self._own.setup(self._combined)
                iter(self._own)
                self.setup(self._combined)
        elif self._place is None and len(loaders) == 1 and _draws_are_known(loaders[0]):
            self.before_draws = torch.get_rng_state()
            _draw_for_a_pass(loaders[0])
        self._own = None
        return self

    def source(self, place: Place) -> Groups:
        loaders, length = self._combined.flattened, self._loop.max_batches
        data = loaders[0] if len(loaders) == 1 else self._combined
        length = None if length == math.inf else int(length)
        if place.before_draws is not None and _draws_are_known(data):
            return _DrawnFor(data, length, place.before_draws)
        reading = Reading.AS_NEEDED if place.reads_as_plain else Reading.PAST_THE_END
        return Groups(data, length, reading)

    def begin(self, run: Run, place: Place) -> None:
        self._source = self.source(place)
        self._groups = run.batches(self._source)
        self._peeked, self.done = [], False

    def peek(self) -> int:
        """Gives the batches by which a change of their size has moved the place in the epoch."""
        self._peeked = [group] if (group := next(self._groups, None)) else []
        return self._source.inner.ahead + self._source.inner.shortfall if group else 0

    def __next__(self) -> Any:
        [batch], self.done = self._peeked.pop() if self._peeked else next(self._groups)
        if len(self._combined.flattened) > 1:
            return batch
        return torch.utils._pytree.tree_unflatten([batch], self._combined._spec), 0, 0

    def teardown(self) -> None:
        self._groups = iter(())
        self._combined.reset()


@contextlib.contextmanager
def substituted(loop: Any, place: Place | None) -> Iterator[None]:
    """The training loaders that `loop` makes meanwhile get a `Fetcher`."""
    module = sys.modules[type(loop).__module__]
    select = module._select_data_fetcher
    with replaced(module, _select_data_fetcher=lambda *given: Fetcher(loop, select(*given), place)):
        yield
