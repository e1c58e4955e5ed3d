"""The unread rest of a stream, for ranks other than those that began to read it.

That takes knowing how the ranks divide the stream, which only Accelerate and Hugging Face's
`split_dataset_by_node` show. A stream of the user's own may divide itself in any way.
"""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, get_worker_info

from ..._data import hf_streams
from ..._data.sources import length_of
from . import accelerate

ALONE = "alone"  # One rank has all of it.
WHOLE = "whole"  # Accelerate reads all of it, and cuts each step's samples up.
BY_NODE = "by node"  # Each rank has a stream of its own.
_END = object()


class Division(NamedTuple):
    """How the steps read a stream. As JSON, it is a list."""

    kind: str
    ranks: int
    batches: int  # That the loader reads for one step.
    samples: int  # That it reads for one batch.
    workers: int
    length: int | None  # Of the whole stream.
    strategy: str | None  # Of split_dataset_by_node, if that was called.

    def can_follow(self, earlier: "Division") -> bool:
        kinds = {self.kind, earlier.kind} - {ALONE}
        return len(kinds) <= 1 and (self.workers, self.length) == (earlier.workers, earlier.length)


class Stage(NamedTuple):
    """The steps that a pass took with one division."""

    division: Division
    steps: int

    def read_by_this_worker(self) -> int:
        """The workers take turns, as long as none has run out."""
        worker = info.id if (info := get_worker_info()) else 0
        batches = range(worker, self.steps * self.division.batches, self.division.workers)
        return len(batches) * self.division.samples


class WorkerRanOutError(Exception):
    """The others then took its turns, so it is unknown how far each got."""


def _is_shard(stream: Any) -> bool:
    module = sys.modules.get("accelerate.data_loader")
    return module is not None and type(stream) is module.IterableDatasetShard


def _is_dispatcher(data: Any) -> bool:
    return type(data).__name__ == "DataLoaderDispatcher"


def division_of(data: Any, ranks: int) -> Division | None:
    """None if it is unknown."""
    base = accelerate.base_of(data)
    if not base.batch_size or not getattr(base, "in_order", True):
        return None
    stream, kind, batches, samples = base.dataset, WHOLE, 1, base.batch_size
    shard = stream if _is_shard(stream) else None
    stream = shard.dataset if shard is not None else stream
    split = stream._distributed if hf_streams.within(stream) is stream else None
    if ranks == 1 and shard is None and (split is None or split.world_size == 1):
        kind = ALONE
    elif split is not None:
        if data is not base or (split.rank, split.world_size) != (own_rank(), ranks):
            return None
        kind = BY_NODE
    elif shard is not None:
        # It seeds such a stream, which would have another order on one rank.
        seeds = hasattr(stream, "generator") and not hasattr(stream, "set_epoch")
        if seeds or shard.split_batches:
            return None
        samples *= shard.num_processes
    elif _is_dispatcher(data) and getattr(data, "submesh_tp", None) is None:
        batches = 1 if data.split_batches else ranks
    else:
        return None
    strategy = split and getattr(split, "strategy", "auto")
    workers = max(base.num_workers, 1)
    return Division(kind, ranks, batches, samples, workers, length_of(stream), strategy)


def own_rank() -> int:
    ready = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if ready else 0


def _with(original: Any, **attributes: Any) -> Any:
    """Unlike copy.copy, it never shares the attributes' dictionary."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **attributes)
    return twin


def _as_first_read(stream: Any, division: Division, rank: int) -> Any:
    """What this rank read of a stream of Hugging Face's under that division."""
    if division.strategy is None:
        return _with(stream, _distributed=None)
    split = sys.modules["datasets.iterable_dataset"].DistributedConfig(rank, division.ranks)
    split.strategy = division.strategy
    return _with(stream, _distributed=split)


def _in_turn(streams: Sequence[Iterator[Any]]) -> Iterator[Any]:
    for samples in itertools.zip_longest(*streams, fillvalue=_END):
        yield from (sample for sample in samples if sample is not _END)


def _every(count: int, turn: int, samples: Iterator[Any]) -> Iterator[Any]:
    """Each turn gets as many, so the last few may come twice."""
    while some := list(itertools.islice(samples, count)):
        yield some[turn % len(some)]


class _Rest(IterableDataset[Any]):
    def __init__(self, stream: Any, stages: list[Stage], now: Division, is_strict: bool) -> None:
        self._stream, self._stages, self._is_strict = stream, stages, is_strict
        self._divisions = [*(stage.division for stage in stages), now]
        self._by_node = any(division.kind == BY_NODE for division in self._divisions)
        self._rank = own_rank()

    def __iter__(self) -> Iterator[Any]:
        return self._as_of(len(self._stages), self._rank)

    def _as_of(self, stage: int, rank: int) -> Iterator[Any]:
        """What a rank had before it as that stage began."""
        now = self._divisions[stage]
        if stage == 0:
            stream: Iterable[Any] = self._stream
            return iter(_as_first_read(stream, now, rank) if self._by_node else stream)
        if not self._by_node:
            return self._left_by(stage - 1, 0)
        # As few ranks as can be read each earlier rank's stream.
        earlier = self._divisions[stage - 1].ranks
        groups = math.gcd(earlier, now.ranks)
        left = [self._left_by(stage - 1, each) for each in range(rank % groups, earlier, groups)]
        return _every(now.ranks // groups, rank // groups, _in_turn(left))

    def _left_by(self, stage: int, rank: int) -> Iterator[Any]:
        samples, count = self._as_of(stage, rank), self._stages[stage].read_by_this_worker()
        found = sum(1 for _ in itertools.islice(samples, count))
        if found < count and self._divisions[stage].workers > 1 and self._is_strict:
            raise WorkerRanOutError
        return samples


def _set_worker_up(dataset: Any, users: Callable[[int], None] | None, worker: int) -> None:
    """The user's code may ask for the worker's dataset, to tell it which part is this worker's."""
    object.__setattr__(get_worker_info(), "dataset", dataset)
    if users:
        users(worker)


def _batches_of(base: Any, stream: Any) -> Iterator[Any]:
    """Workers that persist must not keep this stream for the next pass."""
    set_up = functools.partial(_set_worker_up, base.dataset, base.worker_init_fn)
    once = {"persistent_workers": False, "_iterator": None}
    loader: Iterable[Any] = _with(base, dataset=stream, worker_init_fn=set_up, **once)
    return iter(loader)


def first(base: Any, stage: Stage) -> Iterator[Any]:
    """Only the batch that this rank was given when the pass began."""
    sampler = [[None] * stage.division.samples] * stage.division.workers
    stream = _as_first_read(base.dataset, stage.division, own_rank())
    return itertools.islice(_batches_of(_with(base, batch_sampler=sampler), stream), 1)


def rest(data: Any, stages: list[Stage], now: Division, is_strict: bool) -> Iterator[Any]:
    """The batches of `data` after those stages. It has read past them when it returns."""
    base = accelerate.base_of(data)
    if data is not base:
        accelerate.prepare_pass(data)
    if _is_shard(base.dataset):
        stream = _with(base.dataset, dataset=_Rest(base.dataset.dataset, stages, now, is_strict))
    else:
        stream = _Rest(base.dataset, stages, now, is_strict)
    batches = _batches_of(base, stream)
    if not _is_dispatcher(data) or data.state.process_index == 0:
        batches = _begun(batches, now.workers)
    return batches if data is base else _begun(accelerate.through(data, batches, resumed=True), 1)


def _begun(batches: Iterator[Any], count: int) -> Iterator[Any]:
    return itertools.chain(list(itertools.islice(batches, count)), batches)


def steps_left(stages: list[Stage], now: Division, drops_last: bool) -> int | None:
    if now.length is None:
        return None
    read = sum(steps * each.batches * each.samples for each, steps in stages)
    steps = max(now.length - read, 0) / (now.batches * now.samples)
    return math.floor(steps) if drops_last else math.ceil(steps)
