"""Epoch loops take their data up where they left it: order, augmentation and all."""

import os
import random
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from attempts import assert_resumes_exactly, bits, forked, stop_at, to_the_end
from commands import MISMATCH, MISUSE, STOPPED, refused
from torch.utils import data

import relight


class Augmented(data.Dataset):
    def __init__(self, size: int = 7) -> None:
        self.size = size
        self.reads: list[int] = []

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> torch.Tensor:
        self.reads.append(index)
        return torch.tensor([index, random.random(), np.random.rand(), torch.rand(())])


class Stream(data.IterableDataset):
    def __iter__(self) -> Iterator[int]:
        return iter(torch.randperm(7).tolist())


class Cursor(data.IterableDataset):
    """Every pass goes on with new numbers."""

    at = 0
    left = 7

    def __iter__(self) -> Iterator[int]:
        while self.left:
            self.at, self.left = self.at + 1, self.left - 1
            yield self.at
        self.left = 7

    def state_dict(self) -> dict[str, int]:
        return {"at": self.at, "left": self.left}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.at, self.left = state["at"], state["left"]


class WithState(Augmented):
    """Has state, so that a StatefulDataLoader must resume by its own means."""

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.tensor(index)

    def state_dict(self) -> dict[str, int]:
        return {"size": self.size}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.size = state["size"]


def stateful(*arguments: Any, **options: Any) -> Any:
    loaders = pytest.importorskip("torchdata.stateful_dataloader")
    return loaders.StatefulDataLoader(*arguments, **options)


def seeded() -> torch.Generator:
    return torch.Generator().manual_seed(3)


def shuffled(**options: Any) -> Any:
    return data.DataLoader(Augmented(), 3, shuffle=True, **options)


# Each has three batches.
LOADERS: dict[str, Callable[[], Any]] = {
    "shuffled": shuffled,
    "workers": lambda: shuffled(num_workers=2),
    "persistent_workers": lambda: shuffled(num_workers=2, persistent_workers=True),
    "own_generator": lambda: shuffled(generator=seeded()),
    "weighted": lambda: data.DataLoader(
        Augmented(), 3, sampler=data.WeightedRandomSampler([1.0] * 7, 7, generator=seeded())
    ),
    "unbatched": lambda: data.DataLoader(Augmented(3), None, shuffle=True, num_workers=1),
    "iterable_dataset": lambda: data.DataLoader(Stream(), 3),
    "torchdata": lambda: stateful(Augmented(), 3, shuffle=True, num_workers=2, generator=seeded()),
    "torchdata_with_state": lambda: stateful(Cursor(), 3),
    "torchdata_shuffled_with_state": lambda: stateful(
        WithState(), 3, shuffle=True, num_workers=1, generator=seeded()
    ),
    "progress_bar": lambda: pytest.importorskip("tqdm").tqdm(shuffled(generator=seeded())),
    "list": lambda: ["a", "b", "c"],
    "count": lambda: 3,
}


def trainer_over(make: Callable[[], Any], stop_after_epoch: int = -1) -> Callable[[Path], Any]:
    def train(dir: Path) -> Any:
        loader = make()
        with relight.Run(dir) as run:
            run.state.seen = []
            for epoch in run.epochs(3):
                for batch in run.batches(loader):
                    run.state.seen.append([epoch, run.step, batch, torch.rand(()), random.random()])
                run.state.seen.append(["validated", torch.rand(())])
                if epoch == stop_after_epoch:
                    os.kill(os.getpid(), signal.SIGTERM)
        return run.state.seen

    return train


@pytest.mark.parametrize("name", LOADERS)
def test_a_resume_sees_the_same_batches(tmp_path: Path, name: str) -> None:
    make = LOADERS[name]
    make()  # Imports or skips here.
    expected = assert_resumes_exactly(trainer_over(make), tmp_path, [0, 2, 3, 4, 8])
    assert [row[1] for row in expected if row[0] != "validated"] == list(range(9))

    between = tmp_path / "between epochs"
    assert forked(trainer_over(make, stop_after_epoch=0), between)[0] == STOPPED
    assert bits(to_the_end(trainer_over(make), between, seed=1)) == bits(expected)


def test_the_order_is_that_of_a_plain_loop(tmp_path: Path) -> None:
    def plain(_: Path) -> Any:
        loader, seen = shuffled(), []
        for _epoch in range(3):
            for batch in loader:
                seen.append([batch, torch.rand(()), random.random()])
            torch.rand(())
        return seen

    seen = to_the_end(trainer_over(shuffled), tmp_path)
    assert bits([row[2:] for row in seen if row[2:]]) == bits(to_the_end(plain, tmp_path))


def test_workers_augment_each_batch_differently(tmp_path: Path) -> None:
    seen = to_the_end(trainer_over(LOADERS["workers"]), tmp_path)
    drawn = torch.cat([row[2] for row in seen if row[2:]])[:, 1:]
    assert all(len(column.unique()) == 21 for column in drawn.t())


def test_skipped_batches_are_not_read_even_from_an_endless_sampler(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        dataset = Augmented(1000)
        sampler = data.RandomSampler(dataset, replacement=True, num_samples=10**10)
        with relight.Run(dir) as run:
            for _ in run.epochs():
                for _ in run.batches(data.DataLoader(dataset, 10, sampler=sampler)):
                    if run.step == 9:
                        break
                break
        return dataset.reads

    everything = to_the_end(train, tmp_path / "undisturbed")
    stop_at(7, train, tmp_path / "stopped")
    assert to_the_end(train, tmp_path / "stopped", seed=1) == everything[70:100]


def test_an_epoch_with_its_own_shuffle_two_loops_and_a_break(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        generator = np.random.default_rng(random.getrandbits(30))
        with relight.Run(dir, generator=generator) as run:
            run.state.seen = []
            for epoch in run.epochs(2):
                order = torch.randperm(9) + int(generator.integers(1000))
                loader = shuffled(generator=torch.Generator().manual_seed(epoch))
                run.state.seen.append("began")
                for index in run.batches(9):
                    run.state.seen.append([order[index], torch.rand(()), generator.random()])
                    if index == 1:
                        break
                for batch in run.batches(loader):
                    run.state.seen.append(batch)
        return run.step, run.state.seen

    assert assert_resumes_exactly(train, tmp_path, range(1, 11))[0] == 10


def test_the_code_behind_a_break_takes_effect_once(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        counts = [0, 0]
        with relight.Run(dir, counts=counts) as run:
            for _ in run.epochs(2):
                for which in (0, 1):
                    for batch in run.batches(5):
                        if batch == 1:
                            break
                    counts[which] += 1
        return counts

    assert assert_resumes_exactly(train, tmp_path, range(1, 8)) == [2, 2]


def test_a_stateful_loader_begins_anew_after_a_break(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        loader = stateful(WithState(), 2)
        with relight.Run(dir) as run:
            run.state.seen = []
            for _ in run.epochs(3):
                for batch in run.batches(loader):
                    run.state.seen.append([batch, torch.rand(())])
                    if run.step % 2:
                        break
        return run.state.seen

    stateful([])
    assert_resumes_exactly(train, tmp_path, [2, 3, 4])


def test_data_that_has_shrunk_is_refused(tmp_path: Path) -> None:
    stop_at(2, trainer_over(lambda: iter("abc")), tmp_path)
    with refused(MISMATCH, "batch 2.* 1"):
        to_the_end(trainer_over(lambda: iter("a")), tmp_path)


def test_a_loader_as_a_keyword_is_pointed_to_batches(tmp_path: Path) -> None:
    with refused(MISUSE, r"'loader'.*run\.batches\(loader\)"):
        to_the_end(lambda dir: relight.Run(dir, loader=data.DataLoader(Augmented())), tmp_path)


def test_a_loader_that_is_also_a_keyword_is_refused_before_it_trains(tmp_path: Path) -> None:
    def train(dir: Path) -> None:
        loader = stateful(Augmented(), shuffle=True)
        with relight.Run(dir, rows=loader) as run:
            for _ in run.epochs(1):
                run.batches(loader)

    stateful([])
    with refused(MISUSE, "Leave rows= out"):
        to_the_end(train, tmp_path)
