"""A stream goes on in mid-epoch with other ranks, wherever it is known how they divide it."""

import collections
import itertools
import json
import random

import accelerate
import datasets
import forks
import pytest
import torch
import torch.distributed as dist
from commands import refused
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import relight

SAMPLES = 120


class Stream(IterableDataset):
    start, stride = 0, 1

    def __init__(self, shuffles=False):
        self.shuffles = shuffles

    def __iter__(self):
        left = list(range(self.start, SAMPLES, self.stride))
        while left:
            yield {"n": left.pop(random.randrange(len(left)) if self.shuffles else 0)}


def give_a_part(worker):
    stream = get_worker_info().dataset
    stream = getattr(stream, "dataset", stream)
    stream.start, stream.stride = worker, get_worker_info().num_workers


def prepared(dispatches, workers=0, shuffles=False):
    def make(size):
        settings = accelerate.DataLoaderConfiguration(dispatch_batches=dispatches)
        loader = DataLoader(Stream(shuffles), size, num_workers=workers, worker_init_fn=give_a_part)
        return accelerate.Accelerator(cpu=True, dataloader_config=settings).prepare(loader)

    return make


def by_node(shards, seed=0, **settings):
    def make(size):
        stream = datasets.Dataset.from_dict({"n": range(SAMPLES)}).to_iterable_dataset(shards)
        stream = stream.shuffle(seed, buffer_size=10, max_buffer_input_shards=1)
        if dist.get_world_size() > 1:
            stream = split_dataset_by_node(stream, dist.get_rank(), dist.get_world_size())
        return DataLoader(stream, size, **settings)

    return make


def train(make, dir, ranks, size, stop=None, steps_draw=False):
    """Gives what each rank saw in each step."""

    def trainer(dir):
        loader = make(size)
        with relight.Run(dir) as run, open(f"{dir}.{dist.get_rank()}", "w", buffering=1) as seen:
            for epoch in run.epochs(2):
                for batch in run.batches(loader):
                    print([epoch, batch["n"].tolist()], file=seen)
                    if steps_draw:
                        random.random()
                    dist.all_reduce(torch.zeros(1))

    forks.job(ranks, trainer, dir, stop)
    files = [dir.with_name(f"{dir.name}.{rank}") for rank in range(ranks)]
    return [list(map(json.loads, file.read_text().splitlines())) for file in files]


def counts(seen, epoch):
    steps = itertools.chain.from_iterable(seen)
    return collections.Counter(n for at, samples in steps if at == epoch for n in samples)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(prepared(False, shuffles=True), id="sharded"),
        pytest.param(prepared(True, workers=2), id="dispatched"),
        # Two ranks divide these files, and three divide the samples.
        pytest.param(by_node(4, num_workers=2, persistent_workers=True), id="by node"),
    ],
)
def test_no_sample_is_missed_and_only_the_last_few_come_twice(tmp_path, make):
    dir, seen = tmp_path / "run", []
    for ranks, size, stop in [(2, 5, 3), (3, 2, 6), (1, 7, 9)]:
        seen += train(make, dir, ranks, size, stop)
    assert counts(seen, 0).total() == len(counts(seen, 0)) == 30 + 18 + 21

    seen += train(make, dir, 1, 7)  # It finds its place again behind the changes.
    assert len(counts(seen, 0)) == len(counts(seen, 1)) == counts(seen, 1).total() == SAMPLES
    assert counts(seen, 0).total() <= SAMPLES + 4


def test_a_stream_is_refused_where_its_place_is_unknown(tmp_path):
    def own(size):
        stream = Stream()
        stream.start, stream.stride = dist.get_rank(), dist.get_world_size()
        return DataLoader(stream, size)

    drawn, idle = prepared(False, shuffles=True), by_node(1, num_workers=2)
    cases = [
        (own, own, "the number of ranks was 1, and now it is 2"),
        (by_node(1), by_node(1, seed=1), "the stream began with other samples"),
        (idle, idle, "one of their workers had run out"),
        (drawn, drawn, "the same generator as the steps"),
    ]
    for number, (before, after, naming) in enumerate(cases):
        train(before, tmp_path / str(number), 2 if number else 1, 2, stop=3, steps_draw=True)
        with refused(65, naming):
            train(after, tmp_path / str(number), 1 if number else 2, 2)
