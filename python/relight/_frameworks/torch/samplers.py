"""Replaces a DataLoader's sampler for one pass. The loader itself draws as ever."""

import contextlib
import copy
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from ..._data.samples import checksum

_HEAD = 32  # Indices, by which an order is known again.


def _seed_and_give(seed: int, indices: Any) -> Any:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed([seed % 2**32, seed >> 32, 1])  # Or it would draw the same as one of those.
    return indices


class Seeded:
    """Arrives in a worker as the bare indices, and seeds the worker's generators on arrival.

    Runs that began before version 2 of the position go on so.
    """

    def __init__(self, seed: int, indices: Any) -> None:
        self._arguments = (seed, indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_and_give, self._arguments


class SamplerOf:
    """A sampler that gives what `make` does."""

    def __init__(self, make: Callable[[], Iterator[Any]], length: Callable[[], int] = int) -> None:
        self._make, self._length = make, length

    def __iter__(self) -> Iterator[Any]:
        return self._make()

    def __len__(self) -> int:
        return self._length()


@contextlib.contextmanager
def with_sampler(loader: Any, sampler: Any) -> Iterator[None]:
    """An iterator that is made or begun anew meanwhile reads `sampler`."""
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    own = vars(loader)[name]

    def install(which: Any) -> None:
        vars(loader)[name] = which
        if loader._iterator is not None:
            loader._iterator._index_sampler = which

    install(sampler)
    try:
        yield
    finally:
        install(own)


def _is_shard(sampler: Any) -> bool:
    return type(sampler).__name__ == "BatchSamplerShard"  # Accelerate's.


def _only_groups(sampler: Any) -> bool:
    stock = type(sampler).__module__.startswith(("torch.", "torchdata."))
    return stock and isinstance(sampler, BatchSampler)


def sizes(sampler: Any) -> tuple[int, int] | None:
    """How a step cuts up the order of the samples, if that order is the same for any cut.

    The first is how many indices it takes from this rank's innermost sampler. The second is how
    many ranks have such a sampler to themselves.
    """
    shards = 1
    if _is_shard(sampler):
        shards = 1 if sampler.split_batches else sampler.num_processes
        sampler = sampler.batch_sampler
    if not _only_groups(sampler):
        return None
    ranks = sampler.sampler.num_replicas if isinstance(sampler.sampler, DistributedSampler) else 1
    return sampler.batch_size * shards, ranks


def shifted(sampler: Any, shift: int, head: list[int], differs: Callable[[], None]) -> Any:
    """`sampler` without its first `shift` indices. It fills `head`, or compares with it."""
    if _is_shard(sampler) or _only_groups(sampler):
        name = "batch_sampler" if _is_shard(sampler) else "sampler"
        twin = copy.copy(sampler)
        setattr(twin, name, shifted(getattr(sampler, name), shift, head, differs))
        return twin

    def compared(indices: Iterator[Any]) -> Iterator[Any]:
        for place, index in enumerate(itertools.islice(indices, _HEAD)):
            found = checksum(index)
            if head[place : place + 1] not in ([], [found]):
                differs()
                del head[place:]
            head[place : place + 1] = [found]
            yield index

    def make() -> Iterator[Any]:
        indices = iter(sampler)
        return itertools.islice(itertools.chain(compared(indices), indices), shift, None)

    return SamplerOf(make, lambda: len(sampler) - shift)
