"""A DataLoader over a map-style dataset, taken up at any batch without reading those before."""

import itertools
import random
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from .. import _nodes
from .._batches import Source, too_short
from .generators import GENERATOR

_MOST_DRAWN_AHEAD = 2_000_000  # Indices. Some samplers are as good as endless.
_PASSED_ON = (
    "num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "prefetch_factor",
    "multiprocessing_context", "persistent_workers",
)  # fmt: skip


def _seed_and_give(seed: int, indices: Any) -> Any:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed([seed % 2**32, seed >> 32, 1])  # Or it would draw the same as one of those.
    return indices


class _Seeded:
    """Arrives in a worker as the bare indices, and seeds the worker's generators on arrival.

    A batch's augmentation then does not depend on which batches that worker has made before.
    """

    def __init__(self, seed: int, indices: Any) -> None:
        self._arguments = (seed, indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_and_give, self._arguments


class _Feed:
    """A sampler that gives what it was handed."""

    indices: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.indices


_twins: "weakref.WeakKeyDictionary[Any, tuple[_Feed, Any]]" = weakref.WeakKeyDictionary()


def _twin(loader: Any) -> tuple[_Feed, Any]:
    """The same loader over a feed. It is kept if its workers are."""
    if loader in _twins:
        return _twins[loader]
    feed = _Feed()
    options = {name: getattr(loader, name) for name in _PASSED_ON}
    if loader.batch_sampler is None:
        options.update(sampler=feed, batch_size=None)
    else:
        options.update(batch_sampler=feed)
    twin = feed, DataLoader(loader.dataset, generator=torch.Generator(), **options)
    if loader.persistent_workers:
        _twins[loader] = twin
    return twin


def _samplers(loader: Any) -> list[Any]:
    return [loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None)]


def _global_batch(loader: Any) -> int | None:
    """The samples that all ranks together take in a step, if a DistributedSampler deals them."""
    for sampler in _samplers(loader):
        if isinstance(sampler, DistributedSampler):
            return int(sampler.num_replicas * getattr(loader.batch_sampler, "batch_size", 1))
    return None


class _Loader(Source):
    """Also keeps the generators of the loader and its samplers, which a Run is seldom given."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        found = [getattr(owner, "generator", None) for owner in (loader, *_samplers(loader))]
        self._generators = list(
            {id(g): g for g in found if isinstance(g, torch.Generator)}.values()
        )
        self._began = self._states()
        self._lasting: bool | None = None  # Whether each epoch has the same ones. None: unknown.
        self._global_batch = self._saved_global_batch = _global_batch(loader)
        self._ahead = 0  # Of the run's count of batches, since the number of ranks changed.

    def _states(self) -> list[str]:
        return [GENERATOR.split(generator) for generator in self._generators]

    def _set(self, states: list[str]) -> None:
        for generator, state in zip(self._generators, states):
            GENERATOR.join(state, generator)

    def follow(self, earlier: Source) -> None:
        self._lasting = isinstance(earlier, _Loader) and earlier._generators == self._generators

    def state(self) -> Any:
        if not self._generators and self._global_batch is None:
            return None
        state = {"lasting": self._lasting, "began": self._began, "now": self._states()}
        if self._global_batch is None:
            return state
        return state | {"global_batch": self._saved_global_batch, "ahead": self._ahead}

    def adopt(self, state: Any, under_way: bool) -> None:
        if under_way and self.rescales and self._global_batch and "ahead" in state:
            self._saved_global_batch, self._ahead = state["global_batch"], state["ahead"]
        self._lasting = state["lasting"]
        if self._lasting is None and not under_way:
            # One that each epoch makes anew would not stand where the first epoch's began.
            self._lasting = state["began"] == self._began
        if under_way or self._lasting:
            self._set(state["now"])
        self._began = state["began"] if under_way else self._states()

    def start(self, first: int) -> Iterator[Any]:
        loader, now, first = self.data, self._states(), self._rescaled(first)
        self._set(self._began)
        # These draws are the ones that iter(loader) makes, in its order.
        seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator).item())
        indices = iter(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)
        # Drawn now, a sampler's numbers do not mingle with those of the steps.
        ahead = list(itertools.islice(indices, self._batches_ahead()))
        remaining = itertools.chain(ahead, indices)
        if (found := sum(1 for _ in itertools.islice(remaining, first))) < first:
            raise too_short(found, first)
        if first > 0 and len(ahead) < self._batches_ahead():
            self._set(now)

        feed, twin = _twin(loader)
        twin.generator.manual_seed(seed)
        seeds = itertools.count(seed + first)
        feed.indices = map(_Seeded, seeds, remaining) if loader.num_workers else remaining
        batches: Iterator[Any] = iter(twin)
        return batches

    def _rescaled(self, counted: int) -> int:
        """The batch that holds the epoch's first unread sample."""
        then, now = self._saved_global_batch, self._global_batch
        if then and now and then != now:
            self._ahead = min((counted + self._ahead) * then // now, len(self.data)) - counted
            self._saved_global_batch = now
        return counted + self._ahead

    def _batches_ahead(self) -> int:
        try:
            count = len(self.data)
        except TypeError:
            return 1
        size = getattr(self.data.batch_sampler, "batch_size", None) or 1
        return count + 1 if count * size <= _MOST_DRAWN_AHEAD else 1


def source_of(data: Any) -> Source | None:
    if not isinstance(data, DataLoader) or isinstance(data.dataset, IterableDataset):
        return None
    if type(data).__module__.startswith("torchdata."):
        # Its own way to resume loses the workers' generators, so it serves only for users' state.
        users = [p for p in (data.dataset, *_samplers(data)) if _nodes.has_state_dict(type(p))]
        if any(not type(part).__module__.startswith("torchdata.") for part in users):
            return None
    elif type(data).__iter__ is not DataLoader.__iter__ or _nodes.has_state_dict(type(data)):
        return None
    return _Loader(data)
