"""The data comes as in a plain loop, whatever stops the run or changes between its commands."""

import contextlib
import functools
import io
import itertools
import random
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import accelerate
import datasets
import numpy as np
import pytest
import torch
import tqdm
from attempts import assert_resumes_exactly, bits, forked, stop_at, to_the_end
from commands import MISMATCH, MISUSE, STOPPED, refused
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, random_split
from torchdata.stateful_dataloader import StatefulDataLoader

import relight

pytestmark = pytest.mark.filterwarnings("ignore")


class Eager:
    def __iter__(self) -> Iterator[list[int]]:
        return iter(torch.randperm(8).view(4, 2).tolist())


class Lazy:
    """It draws between the steps, from a generator that they draw from too."""

    def __init__(self, size: int = 8) -> None:
        self.size = size

    def __iter__(self) -> Iterator[list[int]]:
        left = list(range(self.size))
        while left:
            yield [left.pop(random.randrange(len(left))) for _ in range(2)]


class Remembering:
    """Each pass depends on the one before in three ways."""

    def __init__(self) -> None:
        self.buckets = {0: [0, 1, 2, 3], 1: np.arange(4, 8)}
        self.generator, self.epoch = np.random.default_rng(1), 0

    def __iter__(self) -> Iterator[list[int]]:
        for bucket in self.buckets.values():
            self.generator.shuffle(bucket)
        order = np.roll(np.concatenate(list(self.buckets.values())), self.epoch)
        yield from order.reshape(4, 2).tolist()
        self.epoch += 1


class Shuffling(IterableDataset[int]):
    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(Lazy())


class ShufflingItsSamples(IterableDataset[torch.Tensor]):
    def __init__(self) -> None:
        self.samples = list(torch.arange(8.0))

    def __iter__(self) -> Iterator[torch.Tensor]:
        random.shuffle(self.samples)
        return iter(self.samples)


class Augmenting(Dataset[float]):
    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)

    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> float:
        return index + self.generator.random()


class Noisy(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 8

    def __getitem__(self, index: int) -> torch.Tensor:
        return index + torch.rand(())


MODULES_OWN = np.random.default_rng(5)


class Drawing(Dataset[torch.Tensor]):
    """From every generator that a worker has."""

    offset = 0

    def __init__(self, size: int = 8) -> None:
        self.size, self.transforms = size, [Augmenting()]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> torch.Tensor:
        own = [self.transforms[0][index], MODULES_OWN.random(), self.offset]
        return torch.tensor([*own, random.random(), np.random.randn(), torch.randn(()).item()])


class Masking:
    """It makes its generator late, as Transformers' collators do."""

    generator: torch.Generator | None = None

    def __call__(self, samples: list[torch.Tensor]) -> torch.Tensor:
        self.generator = self.generator or torch.Generator().manual_seed(7)
        return torch.stack(samples) + torch.rand((), generator=self.generator)


def seed_worker(_: int) -> None:
    info: Any = torch.utils.data.get_worker_info()
    np.random.seed(info.seed % 1000)
    info.dataset.offset = info.seed % 1000


def drawing(kind: Any = DataLoader, size: int = 8, **options: Any) -> Any:
    workers = {"num_workers": 3, "worker_init_fn": seed_worker, "collate_fn": Masking()}
    return kind(Drawing(size), 2, shuffle=True, **workers | options)


def prepared(loader: Any, **options: bool) -> Any:
    configuration = accelerate.DataLoaderConfiguration(**options)
    return accelerate.Accelerator(cpu=True, dataloader_config=configuration).prepare(loader)


def stream(numbers: range = range(8)) -> Any:
    return datasets.Dataset.from_dict({"n": list(numbers)}).to_iterable_dataset(num_shards=2)


def buffered() -> Any:
    return stream().shuffle(seed=0, buffer_size=4)


PERSISTENT: dict[str, Any] = {"num_workers": 1, "persistent_workers": True}
# Each has four batches.
LOADERS: dict[str, Callable[[], Any]] = {
    "persistent workers": lambda: DataLoader(range(8), 2, shuffle=True, **PERSISTENT),
    "an eager sampler": lambda: DataLoader(range(8), batch_sampler=Eager(), **PERSISTENT),
    "a lazy sampler": lambda: DataLoader(range(8), batch_sampler=Lazy()),
    "a lazy sampler and a worker": lambda: DataLoader(range(8), batch_sampler=Lazy(), **PERSISTENT),
    "a sampler that remembers": lambda: DataLoader(range(8), batch_sampler=Remembering()),
    "a stream that shuffles its samples": lambda: DataLoader(ShufflingItsSamples(), 2),
    "a data set with a generator": lambda: DataLoader(Augmenting(), 2),
    "workers that draw": drawing,
    "persistent workers that draw": lambda: drawing(persistent_workers=True, prefetch_factor=1),
    "stateful, workers that draw": lambda: drawing(StatefulDataLoader, persistent_workers=True),
    "accelerate, workers that draw": lambda: prepared(drawing(persistent_workers=True)),
    "accelerate, a data set that draws": lambda: prepared(drawing(num_workers=0)),
    "a collator with a late generator": lambda: drawing(num_workers=0),
    "a stream that draws": lambda: DataLoader(Shuffling(), 2),
    "a stream in a persistent worker": lambda: DataLoader(Shuffling(), 2, **PERSISTENT),
    "accelerate": lambda: prepared(DataLoader(Noisy(), 2, shuffle=True)),
    "accelerate, seedable": lambda: prepared(
        DataLoader(range(8), 2, shuffle=True, generator=torch.Generator(), **PERSISTENT),
        use_seedable_sampler=True,
        data_seed=1,
    ),
    "accelerate, stateful": lambda: prepared(
        DataLoader(range(8), 2, shuffle=True), use_stateful_dataloader=True
    ),
    "accelerate, a stream": lambda: prepared(DataLoader(buffered(), 2)),
    "datasets": lambda: stream(range(4)),
    "datasets, stateful": lambda: StatefulDataLoader(stream(), 2),
    "datasets, stateful in a worker": lambda: StatefulDataLoader(stream(), 2, **PERSISTENT),
    "datasets, a shuffle buffer": lambda: StatefulDataLoader(buffered(), 2),
}


def epochs_over(make: Callable[[], Any], protect: bool = True) -> Callable[[Path], Any]:
    def train(dir: Path) -> Any:
        loader, seen = make(), list[Any]()
        with contextlib.ExitStack() as stack:
            run = stack.enter_context(relight.Run(dir, seen=seen)) if protect else None
            for _ in run.epochs(3) if run else range(3):
                for index, batch in enumerate(run.batches(loader) if run else loader):
                    is_last = getattr(loader, "end_of_dataloader", None)
                    seen.append([index, is_last, batch, torch.rand(()), random.random()])
        return seen

    return train


@pytest.mark.parametrize("name", LOADERS)
def test_the_order_is_that_of_a_plain_loop_through_every_stop(tmp_path: Path, name: str) -> None:
    seen = assert_resumes_exactly(epochs_over(LOADERS[name]), tmp_path, [1, 4, 7, 10])
    assert bits(seen) == bits(to_the_end(epochs_over(LOADERS[name], protect=False), tmp_path))
    assert len(seen) == 12


@pytest.mark.parametrize("workers", [0, 2])
def test_draws_that_no_step_took_count_as_in_a_plain_loop(tmp_path: Path, workers: int) -> None:
    def train(dir: Path, protect: bool = True, last: int = -1) -> Any:
        loader = drawing(size=20, num_workers=workers, persistent_workers=workers > 0)
        seen = [next(iter(loader))]
        with contextlib.ExitStack() as stack:
            run = stack.enter_context(relight.Run(dir, seen=seen)) if protect else None
            for epoch in run.epochs(4) if run else range(4):
                loader.dataset.transforms[0].generator = np.random.default_rng(epoch)
                for index, batch in enumerate(run.batches(loader) if run else loader):
                    seen.append(batch)
                    if index == 2:
                        break
                seen += loader if epoch == 1 else []
                if epoch == last:
                    signal.raise_signal(signal.SIGTERM)
        return seen

    plain = bits(to_the_end(lambda dir: train(dir, protect=False), tmp_path))
    assert forked(lambda dir: train(dir, last=0), tmp_path)[0] == STOPPED
    stop_at(4, train, tmp_path)
    assert forked(lambda dir: train(dir, last=1), tmp_path)[0] == STOPPED
    stop_at(7, train, tmp_path)
    assert bits(to_the_end(train, tmp_path)) == plain


def test_spawned_workers_draw_as_plain_ones(tmp_path: Path) -> None:
    def masked() -> Any:  # A spawned worker imports what it is sent, and this module is slow.
        augment = functools.partial(np.random.normal, scale=1.0)
        return DataLoader(
            range(4), collate_fn=augment, multiprocessing_context="spawn", **PERSISTENT
        )

    stop_at(6, epochs_over(masked), tmp_path)
    plain = to_the_end(epochs_over(masked, protect=False), tmp_path)
    assert bits(to_the_end(epochs_over(masked), tmp_path, seed=1)) == bits(plain)


def test_another_number_of_workers_repeats_no_draw(tmp_path: Path) -> None:
    def train(workers: int) -> Callable[[Path], Any]:
        return epochs_over(lambda: drawing(num_workers=workers, persistent_workers=True))

    for workers, step in ((2, 3), (1, 6)):
        stop_at(step, train(workers), tmp_path)
    drawn = torch.cat([row[2][:, 3] - row[2][:, 4] for row in to_the_end(train(3), tmp_path)])
    assert len(drawn.unique()) == 24


@pytest.mark.parametrize(
    ("loop", "advice"),
    [
        ("run.batches(itertools.islice(seeded, 2))", "Give it to the Run"),
        ("run.batches(itertools.islice(endless, 3))", "iterator of the last epoch"),
        ("enumerate(each for each in run.batches(seeded))", "around a generator"),
    ],
)
def test_what_a_resume_would_lose_is_refused(tmp_path: Path, loop: str, advice: str) -> None:
    def train(dir: Path) -> None:
        seeded = DataLoader(range(8), shuffle=True, generator=torch.Generator())
        names = {"itertools": itertools, "seeded": seeded, "endless": itertools.cycle(range(8))}
        with relight.Run(dir) as run:
            for _ in run.epochs(2):
                list(eval(loop, names | {"run": run}))

    with refused(MISUSE, advice):
        to_the_end(train, tmp_path)


def test_enumerate_counts_on_through_map(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        seen = list[Any]()
        with relight.Run(dir, seen=seen) as run:
            for _ in run.epochs(1):
                for pair in enumerate(map(str, run.batches(4))):
                    seen.append(pair)
        return seen

    assert_resumes_exactly(train, tmp_path, [2])


def test_accelerates_accumulation_goes_on(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
        loader, updates = accelerator.prepare(DataLoader(range(4))), list[bool]()
        with relight.Run(dir, updates=updates) as run:
            for _ in run.epochs(2):
                for _ in run.batches(loader):
                    with accelerator.accumulate():
                        updates.append(accelerator.sync_gradients)
        return updates

    assert assert_resumes_exactly(train, tmp_path, [1, 6]) == [False, False, True, True] * 2


def test_a_long_lazy_sampler_gives_each_sample_once(tmp_path: Path) -> None:
    train = epochs_over(lambda: DataLoader(range(200), batch_sampler=Lazy(200)))
    seen = assert_resumes_exactly(train, tmp_path, [63, 64, 65, 90])
    assert sorted(torch.cat([row[2] for row in seen[:100]]).tolist()) == list(range(200))


def test_a_sampler_may_follow_the_losses(tmp_path: Path) -> None:
    class Weighted:
        def __init__(self) -> None:
            self.weights = torch.ones(50)

        def __iter__(self) -> Iterator[int]:
            return (int(torch.multinomial(self.weights, 1)) for _ in range(50))

    def train(dir: Path) -> Any:
        sampler, seen = Weighted(), list[int]()
        with relight.Run(dir, weights=sampler.weights, seen=seen) as run:
            for _ in run.epochs(1):
                for batch in run.batches(DataLoader(range(50), sampler=sampler)):
                    sampler.weights[batch] = 0
                    seen += batch.tolist()
        return seen

    assert sorted(assert_resumes_exactly(train, tmp_path, [20])) == list(range(50))


def test_persistent_workers_of_a_validation_shift_no_shuffle_and_draw_on(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        loader, seen = DataLoader(range(8), 4, shuffle=True), list[Any]()
        validation = DataLoader(Noisy(), 4, **PERSISTENT)
        with relight.Run(dir, seen=seen) as run:
            for _ in run.epochs(4):
                seen += run.batches(loader)
                seen += validation
        return seen

    assert_resumes_exactly(train, tmp_path, [1, 3])


def samples_of(loader: Callable[[], Any], epochs: int = 2) -> Callable[[Path], Any]:
    def train(dir: Path) -> Any:
        data, seen = loader(), [list[int]() for _ in range(epochs)]
        with relight.Run(dir, seen=seen) as run:
            for epoch in run.epochs(epochs):
                for batch in run.batches(data):
                    batch = batch["n"] if isinstance(batch, dict) else batch
                    seen[epoch] += torch.as_tensor(
                        batch[0] if type(batch) is list else batch
                    ).tolist()
        return [sorted(samples) for samples in seen]

    return train


BY_SIZE: dict[str, Callable[[int], Any]] = {
    "shuffled": lambda size: DataLoader(range(40), size, shuffle=True),
    "workers": lambda size: DataLoader(range(40), size, shuffle=True, **PERSISTENT),
    "accelerate": lambda size: prepared(DataLoader(range(40), size, shuffle=True)),
    "a stream": lambda size: DataLoader(stream(range(40)), size, num_workers=2),
    "a stateful stream": lambda size: StatefulDataLoader(stream(range(40)), size),
}


@pytest.mark.parametrize("name", BY_SIZE)
def test_another_batch_size_covers_each_sample_once(tmp_path: Path, name: str) -> None:
    def train(size: int) -> Callable[[Path], Any]:
        return samples_of(lambda: BY_SIZE[name](size))

    for size, step in ((3, 1), (8, 3), (8, 4)):
        stop_at(step, train(size), tmp_path, seed=step)
    assert to_the_end(train(5), tmp_path) == [list(range(40))] * 2


def split() -> Any:
    return DataLoader(random_split(range(40), [20, 20])[0], 2)


class Unseeded:
    def __iter__(self) -> Iterator[int]:
        return iter(np.random.default_rng().permutation(40).tolist())


CHANGES: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "number of samples was 40, and now it is 50": (
        lambda: DataLoader(range(40), 2),
        lambda: DataLoader(range(50), 2),
    ),
    "checksum of the samples": (
        lambda: DataLoader(TensorDataset(torch.arange(40)), 2),
        lambda: DataLoader(TensorDataset(torch.arange(40) + 1), 2),
    ),
    "checksum of the split": (split, split),
    "another order": (lambda: DataLoader(range(40), 2, sampler=Unseeded()),) * 2,
    "number of batches was 4, and now it is 1": (lambda: [[[0]]] * 4, lambda: [[[0]]]),
    "other samples": (lambda: DataLoader(stream(), 2), lambda: DataLoader(stream(range(1, 9)), 2)),
}


@pytest.mark.parametrize("words", CHANGES)
def test_changed_data_is_refused_until_it_is_allowed(tmp_path: Path, words: str) -> None:
    before, after = map(samples_of, CHANGES[words])
    stop_at(2, before, tmp_path)
    for _ in range(2):
        with refused(MISMATCH, f"{words}.*RELIGHT_ALLOW_CHANGES=1"):
            to_the_end(after, tmp_path, seed=1)
    assert forked(after, tmp_path, seed=1, RELIGHT_ALLOW_CHANGES=1)[0] == 0


def test_each_epoch_may_have_data_of_its_own(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        with relight.Run(dir, seen=(seen := list[Any]())) as run:
            for epoch in run.epochs(3):
                seen += run.batches(DataLoader(range(epoch + 2), shuffle=True))
        return seen

    assert_resumes_exactly(train, tmp_path, [2, 3, 5])


def test_bars_and_enumerate_count_from_the_true_position(tmp_path: Path) -> None:
    def bar(items: Any) -> Any:
        return tqdm.tqdm(items, file=io.StringIO(), mininterval=0, miniters=1)

    def steps(dir: Path) -> Any:
        with relight.Run(dir) as run:
            shown = bar(run.steps(5))
            return [(shown.n, shown.total) for _ in shown], shown.n

    def epochs(dir: Path) -> Any:
        with relight.Run(dir) as run:
            return [
                (outer.n, inner.n, index)
                for outer in [bar(run.epochs(2))]
                for _ in outer
                for inner in [bar(enumerate(run.batches(DataLoader(range(3)))))]
                for index, _ in inner
            ]

    stop_at(3, steps, tmp_path / "steps")
    assert to_the_end(steps, tmp_path / "steps") == ([(3, 5), (4, 5)], 5)
    stop_at(4, epochs, tmp_path / "epochs")
    assert to_the_end(epochs, tmp_path / "epochs") == [(1, 1, 1), (1, 2, 2)]


def test_a_limit_around_the_batches_is_refused_with_the_spelling_that_works(tmp_path: Path) -> None:
    def train(inside: bool) -> Callable[[Path], Any]:
        def limited(dir: Path) -> Any:
            loader = DataLoader(range(9), shuffle=True)
            with relight.Run(dir, seen=(seen := list[Any]())) as run:
                for _ in run.epochs(2):
                    if inside:
                        seen += run.batches(itertools.islice(loader, 3))
                    else:
                        seen += itertools.islice(run.batches(loader), 3)
            return seen

        return limited

    with refused(MISUSE, r"run.batches\(islice\(loader"):
        to_the_end(train(inside=False), tmp_path / "outside")
    assert len(assert_resumes_exactly(train(inside=True), tmp_path, [2, 4])) == 6
