"""A DataLoader, taken up at any batch in the order of a plain loop."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..._abi.process import say
from ..._data import hf_streams, order_state
from ..._data.sample_generators import SamplesOfAPass
from ..._data.sources import Pass, Reread, Source, length_of, skip
from ..._state import nodes, rng
from ..._state.rng import Generators
from ..patching import replaced
from . import accelerate, datasets, divided_streams, samplers, workers
from .divided_streams import Division, Stage
from .generators import GENERATOR
from .worker_draws import WorkerDraws

_STOCK = ("torch.", "torchdata.", "accelerate.", "transformers.")


def _is_stock(part: Any) -> bool:
    return type(part).__module__.startswith(_STOCK)


def _ranks() -> int:
    ready = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if ready else 1


def _draw_seed(generator: torch.Generator) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator).item())


class _Loader(Reread):
    """Persistent workers draw their seed only once, so it matters whether they were running."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.base = accelerate.base_of(data)
        self._accelerators = accelerate.accelerators_of(data)
        workers.of_sources.add(self.base)
        self._persists = workers.persist(self.base)
        # A StatefulDataLoader makes an iterator as soon as it is asked for its state.
        self._premade = bool(getattr(self.base, "_initial_iter_for_state_dict", False))
        running = self._persists and self.base._iterator is not None and not self._premade
        self._passes = int(running)  # That these workers have done before.
        self._lasting: bool | None = None  # Whether each epoch has the same loader, if known.

    def follow(self, earlier: Source) -> None:
        super().follow(earlier)
        self._lasting = isinstance(earlier, _Loader) and earlier.base is self.base
        if isinstance(earlier, _Loader) and self._lasting:
            self._passes = earlier._passes + 1 if self._persists else 0
            self._drop_premade()

    def state(self) -> dict[str, Any]:
        mine = {"passes": self._passes, "lasting": self._lasting, "premade": self._premade}
        return super().state() | mine | {"accumulated": [each.step for each in self._accelerators]}

    def adopt(self, state: Any, under_way: bool) -> None:
        super().adopt(state, under_way)
        if "passes" not in state:
            return
        self._lasting = state["lasting"]
        for accelerator, step in zip(self._accelerators, state["accumulated"]):
            accelerator.step = step
        if under_way or self._lasting is not False:
            self._passes = state["passes"] + (not under_way) if self._persists else 0
            if not (under_way and state["premade"]):
                self._drop_premade()

    def _drop_premade(self) -> None:
        if self._premade:
            self._premade = False
            self.base.load_state_dict({})

    def _generator(self) -> torch.Generator:
        """The one that gives the workers' seed."""
        generator: torch.Generator = self.base.generator or torch.default_generator
        return generator


class _MapLoader(_Loader):
    """It skips indices, and reads no batch before the first."""

    reads_batches = False

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._sizes = self._saved_sizes = samplers.sizes(self.base._index_sampler)
        self._shift = 0  # Indices left out at the front, so that those done fill whole batches.
        self._order: list[int] = []
        # Such samplers draw from the global generators only as they begin.
        self._stock = all(map(_is_stock, order_state.parts_of(self.base._index_sampler).values()))
        self._of_samples = SamplesOfAPass(self.base, self.order_state.generators)
        self._read_ahead = accelerate.ReadAhead(self._of_samples)
        self._worker_draws = WorkerDraws(self.base)
        self._seeding: str | None = None  # The generator, as it gave persistent workers their seed.

    def follow(self, earlier: Source) -> None:
        super().follow(earlier)
        if isinstance(earlier, _MapLoader):
            self._of_samples.follow(earlier._of_samples)
            if self._persists and self._lasting:
                self._worker_draws.follow(earlier._worker_draws)
                self._seeding = earlier._seeding

    def leave(self) -> None:
        self._of_samples.leave()
        self._worker_draws.exchange()

    def progress(self) -> dict[str, Any]:
        ahead = self._worker_draws.before_read if self.data is not self.base else None
        return {"worker_draws": ahead or self._worker_draws.state()}

    def describe(self) -> dict[str, Any]:
        fixed = self._sizes is None or self._premade
        return datasets.describe(self.base.dataset) | {
            "number of batches": length_of(self.data) if fixed else None,
            "number of ranks": _ranks() if fixed else None,
        }

    def state(self) -> dict[str, Any]:
        mine = {
            "sizes": self._saved_sizes,
            "ahead": self.ahead,
            "shift": self._shift,
            "order": self._order,
            "read_ahead": self._read_ahead.before,
            "seeding": self._seeding,
        }
        return super().state() | mine | self._of_samples.state() | self.progress()

    def adopt(self, state: Any, under_way: bool) -> None:
        if "began" in state:
            state = self._from_version_0(state)
        super().adopt(state, under_way)
        if under_way or self._lasting is not False or "of_samples_history" in state:
            self._of_samples.adopt(state, under_way)
        if "worker_draws" in state and (under_way or self._passes):
            self._worker_draws.adopt(state["worker_draws"], under_way)
            self._seeding = state["seeding"]
        if under_way and "sizes" in state:
            self._saved_sizes, self.ahead = state["sizes"], state["ahead"]
            self._shift, self._order = state["shift"], state["order"]
            self._read_ahead.before = state["read_ahead"]

    def generators(self) -> Generators:
        of_samples = {f"samples:{path}": each for path, each in self._of_samples.found().items()}
        return {**super().generators(), **of_samples}

    def forget_copied_draws(self, seeded_anew: list[str]) -> None:
        super().forget_copied_draws(seeded_anew)
        self._of_samples.forget_awaited()
        self._worker_draws, self._seeding = WorkerDraws(self.base), None
        self._order, self._read_ahead.before = [], None

    def _from_version_0(self, state: Mapping[str, Any]) -> dict[str, Any]:
        paths = [path for path in self.order_state.generators if path.endswith("/generator")]
        lasting = {} if state["lasting"] is None else dict.fromkeys(paths, state["lasting"])
        kept = {name: dict(zip(paths, state[name])) for name in ("began", "now")}
        sizes = self._sizes
        if sizes and state.get("global_batch") not in (None, sizes[0] * sizes[1]):
            sizes = (state["global_batch"], 1)
        rest = {"head": None, "sizes": sizes, "ahead": state.get("ahead", 0), "shift": 0}
        return {"carried": kept | {"lasting": lasting}, "order": [], "read_ahead": None, **rest}

    def begin(self, first: int, pass_: Pass) -> Iterator[Any]:
        if self._premade:  # It may have drawn and fetched already.
            return super().begin(first, pass_)
        wrapped = self.data is not self.base
        if wrapped:
            accelerate.prepare_pass(self.data)
        self._rescale(first, pass_)
        batches = self._after_reads(self._iterator(first + self.ahead, pass_))
        if not wrapped:
            return batches
        if not self.base.num_workers:
            batches = self._read_ahead.read(batches, again=first > 0)
        return accelerate.through(self.data, batches, resumed=first > 0)

    def _rescale(self, counted: int, pass_: Pass) -> None:
        """Finds the epoch's first unread sample among batches of another size."""
        then, now = self._saved_sizes, self._sizes
        self._saved_sizes = now
        if then and now and then != now:
            done = ((counted + self.ahead) * then[0] + self._shift) * then[1] // now[1]
            position, self._shift = divmod(done, now[0])
            self.ahead = position - counted
            pass_.draws.isolate()
            if then[1] != now[1]:
                self._order = []

    def _iterator(self, first: int, pass_: Pass) -> Iterator[Any]:
        base, own = self.base, self.base._index_sampler
        sampler = samplers.shifted(
            own, self._shift, self._order, lambda: self._order_differs(pass_)
        )
        if self._shift and (length := length_of(own)) is not None:
            self.shortfall = length - len(sampler)
        if pass_.version == 0:
            return self._iterator_of_version_0(sampler, first, pass_)
        if self._passes:
            workers.start(base, self._seeding)
        is_new = not self._persists or base._iterator is None
        reports = base.num_workers and pass_.version > 1
        if reports:
            self._worker_draws.exchange()

        def rest(indices: Iterator[Any]) -> Iterator[Any]:
            indices = self._rest(indices, first, pass_)
            if reports:
                return self._worker_draws.requests(indices, is_new)
            return self._to_read(indices, seeds[0] + first)

        # The loader may ask twice for the indices, and draws the workers' seed after the first.
        seeds: list[int] = []
        latest: list[Callable[[], Iterator[Any]]] = []

        def make() -> Iterator[Any]:
            indices = iter(sampler)
            generator = torch.Generator().set_state(self._generator().get_state())
            if self._persists and is_new and not seeds:
                self._seeding = GENERATOR.split(generator)
            seeds.append(_draw_seed(generator) + (self._passes << 32))
            latest[:] = [functools.cache(lambda: rest(indices))]
            # It is begun only once an index is needed.
            return itertools.chain.from_iterable(begin() for begin in latest.copy())

        with samplers.with_sampler(base, samplers.SamplerOf(make, sampler.__len__)):
            batches: Iterator[Any] = iter(base)
        latest[0]()  # The generators are about to move on.
        return self._worker_draws.batches(batches) if reports else batches

    def _iterator_of_version_0(self, sampler: Any, first: int, pass_: Pass) -> Iterator[Any]:
        """It drew a seed for every pass, and then all of a sampler that was not too long."""
        seed, indices = _draw_seed(self._generator()), iter(sampler)
        count, size = length_of(self.base), getattr(self.base.batch_sampler, "batch_size", 1) or 1
        ahead = count + 1 if count is not None and count * size <= 2_000_000 else 1
        indices = itertools.chain(list(itertools.islice(indices, ahead)), indices)
        rest = self._to_read(self._rest(indices, first, pass_), seed + first)
        with (
            replaced(self.base, generator=torch.Generator().manual_seed(seed)),
            samplers.with_sampler(self.base, samplers.SamplerOf(lambda: rest, sampler.__len__)),
        ):
            return cast(Iterator[Any], iter(self.base))

    def _rest(self, indices: Iterator[Any], first: int, pass_: Pass) -> Iterator[Any]:
        shared = {} if self._stock else pass_.shared
        indices = skip(indices, first, {**shared, **self.order_state.generators}, pass_)
        if self._stock and first == 0:
            indices = itertools.chain(list(itertools.islice(indices, 1)), indices)
        return indices

    def _to_read(self, indices: Iterator[Any], seed: int) -> Iterator[Any]:
        if not self.base.num_workers:
            return map(self._before_read, indices)
        return map(samplers.Seeded, itertools.count(seed), indices)

    def _before_read(self, indices: Any) -> Any:
        base = self.base
        fetcher = _MapDatasetFetcher(base.dataset, base._auto_collation, base.collate_fn, False)
        self._of_samples.before_read(functools.partial(fetcher.fetch, indices))
        return indices

    def _after_reads(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            self._of_samples.after_read()
            yield batch
            del batch

    def _order_differs(self, pass_: Pass) -> None:
        if not self.order_state.has_weights():
            pass_.refuse("the sampler gave the samples in another order")


class _StreamLoader(_Loader):
    """It reads the batches before the first again, each with the size that it had."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self._size = self.base.batch_size
        self._earlier_sizes: list[list[int]] = []  # Of this pass: how many batches, of which size.
        self._taken = 0  # Batches of this pass.
        self._earlier_passes: list[int] = []  # The same, of those that persistent workers recall.
        self._first_generator = GENERATOR.split(self._generator()) if self._persists else None
        self._behind = False  # This process's workers have not done those passes.
        self._division = self._saved_division = self._find_division()
        self._stages: list[Stage] = []  # Of this pass, before its present division.

    def _find_division(self) -> Division | None:
        # Persistent workers carry a stream's order from pass to pass, unless it is Hugging Face's.
        carries = self._persists and hf_streams.within(self.base.dataset) is None
        return (
            None if carries or self._premade else divided_streams.division_of(self.data, _ranks())
        )

    def absorbs(self, state: Any) -> tuple[str, ...]:
        saved, now = state.get("division"), self._division
        if not saved or not now or not self.order_state.fits(state["carried"]):
            return ()
        divisions = [saved, *(division for division, _ in state["stages"])]
        if not all(now.can_follow(Division(*each)) for each in divisions):
            return ()
        return ("number of ranks", "batch size", "number of samples")

    def describe(self) -> dict[str, Any]:
        return {
            "number of samples": length_of(self.base.dataset),
            "number of workers": max(self.base.num_workers, 1),
            "number of ranks": _ranks(),
            "batch size": self.base.batch_size if _ranks() > 1 or self._premade else None,
        }

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "size": self._size,
            "earlier_sizes": self._earlier_sizes,
            "taken": self._taken,
            "earlier_passes": self._earlier_passes,
            "first_generator": self._first_generator,
            "division": self._saved_division and list(self._saved_division),
            "stages": [[list(division), steps] for division, steps in self._stages],
        }

    def adopt(self, state: Any, under_way: bool) -> None:
        if "earlier_sizes" not in state:
            return
        super().adopt(state, under_way)
        if under_way:
            self._size, self._earlier_sizes = state["size"], state["earlier_sizes"]
            self._taken = state["taken"]
            if self.absorbs(state):
                self._saved_division = Division(*state["division"])
                self._stages = [Stage(Division(*each), steps) for each, steps in state["stages"]]
        if self._persists and state["first_generator"] and (under_way or self._passes):
            self._earlier_passes = state["earlier_passes"] + [state["taken"]] * (not under_way)
            self._first_generator, self._behind = state["first_generator"], True

    def forget_copied_draws(self, seeded_anew: list[str]) -> None:
        super().forget_copied_draws(seeded_anew)
        if self._persists:
            self._earlier_passes, self._first_generator = [], GENERATOR.split(self._generator())

    def follow(self, earlier: Source) -> None:
        super().follow(earlier)
        if isinstance(earlier, _StreamLoader) and self._passes and self._lasting:
            self._earlier_passes = [*earlier._earlier_passes, earlier._taken]
            self._first_generator, self._behind = earlier._first_generator, earlier._behind

    def begin(self, first: int, pass_: Pass) -> Iterator[Any]:
        self._catch_up()
        self._taken, base = first, self.base
        self._end_stage(first, pass_)
        if self._stages and self._division:
            return self._counted(self._after_stages(self._division, first, pass_))
        if self._size and base.batch_size and self._size != base.batch_size:
            done = sum(count for count, _ in self._earlier_sizes)
            self._earlier_sizes.append([first - done, self._size])
        self._size = base.batch_size
        if not self._earlier_sizes:
            return self._counted(super().begin(first, pass_))

        sizes = [size for count, size in self._earlier_sizes for _ in range(count)]
        if (samples := length_of(base.dataset)) is not None:
            left = (samples - sum(sizes)) / self._size
            batches = len(sizes) + (math.floor(left) if base.drop_last else math.ceil(left))
            self.ahead = len(base) - batches
        own = base.batch_sampler
        earlier = samplers.SamplerOf(
            lambda: itertools.chain(([None] * size for size in sizes), own)
        )
        with samplers.with_sampler(base, earlier):
            return self._counted(super().begin(first, pass_))

    def _end_stage(self, first: int, pass_: Pass) -> None:
        then, now = self._saved_division, self._division
        self._saved_division = now
        if not then or not now or then == now or not first:
            return
        if then.ranks == now.ranks == 1 and not self._stages:
            return  # Its own batches can be read again.
        if pass_.draws.met_the_steps() and hf_streams.within(self.base.dataset) is None:
            pass_.refuse(
                "other ranks read a stream that draws from the same generator as the steps"
            )
        if self._earlier_sizes and then.workers > 1:
            pass_.refuse("the workers had read batches of several sizes")
        self._stages += [Stage(then._replace(samples=size), n) for n, size in self._earlier_sizes]
        self._stages.append(Stage(then, first - sum(steps for _, steps in self._stages)))
        self._size, self._earlier_sizes = self.base.batch_size, []
        pass_.draws.isolate()

    def _after_stages(self, now: Division, first: int, pass_: Pass) -> Iterator[Any]:
        began, rank = self._stages[0], divided_streams.own_rank()
        is_split = divided_streams.BY_NODE in (began.division.kind, now.kind)
        if self._head is not None and is_split and rank < began.division.ranks:
            with rng.preserved():
                list(self._comparing_the_first(divided_streams.first(self.base, began), pass_))
        try:
            batches = divided_streams.rest(self.data, self._stages, now, is_strict=True)
        except divided_streams.WorkerRanOutError:
            pass_.refuse("other ranks read the stream, and one of their workers had run out")
            batches = divided_streams.rest(self.data, self._stages, now, is_strict=False)
        if self._persists:
            workers.start(self.base)
        done = sum(steps for _, steps in self._stages)
        if (left := divided_streams.steps_left(self._stages, now, self.base.drop_last)) is not None:
            self.ahead = len(self.data) - done - left
        return skip(batches, first - done, {**pass_.shared, **self.order_state.generators}, pass_)

    def _counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            self._taken += 1
            yield batch
            del batch

    def _catch_up(self) -> None:
        """Persistent workers keep their generators and their copy of the stream between passes."""
        behind, self._behind = self._behind, False
        if not behind or not self._earlier_passes:
            return
        if hf_streams.within(self.base) is not None:  # Its order depends only on its epoch.
            workers.start(self.base)
            return
        say(f"reading {len(self._earlier_passes)} earlier passes again for the persistent workers")
        generator = GENERATOR.join(self._first_generator, torch.Generator())
        with replaced(self.base, generator=generator):
            for taken in self._earlier_passes:
                for _ in itertools.islice(self.base, taken):
                    pass


class _AroundLoaders(Reread):
    """An iterable over loaders with persistent workers, such as Lightning's CombinedLoader."""

    def __init__(self, data: Any, loaders: Mapping[str, Any]) -> None:
        super().__init__(data)
        self._loaders = loaders
        workers.of_sources.update(loaders.values())
        self._running = [path for path, loader in loaders.items() if loader._iterator is not None]
        self._worker_draws = {  # As a pass begins, since it is read again from there.
            path: WorkerDraws(loader)
            for path, loader in loaders.items()
            if not isinstance(loader.dataset, IterableDataset)
        }

    def state(self) -> dict[str, Any]:
        draws = {path: each.state() for path, each in self._worker_draws.items()}
        return super().state() | {"running": self._running, "worker_draws": draws}

    def adopt(self, state: Any, under_way: bool) -> None:
        super().adopt(state, under_way)
        if "running" in state:
            self._running = state["running"] if under_way else list(self._loaders)
            for path in self._worker_draws.keys() & state.get("worker_draws", {}).keys():
                self._worker_draws[path].adopt(state["worker_draws"][path], under_way)

    def forget_copied_draws(self, seeded_anew: list[str]) -> None:
        super().forget_copied_draws(seeded_anew)
        self._worker_draws = {path: WorkerDraws(self._loaders[path]) for path in self._worker_draws}

    def follow(self, earlier: Source) -> None:
        super().follow(earlier)
        if isinstance(earlier, _AroundLoaders) and earlier._loaders == self._loaders:
            self._running, self._worker_draws = list(self._loaders), earlier._worker_draws

    def leave(self) -> None:
        for each in self._worker_draws.values():
            each.exchange()

    def begin(self, first: int, pass_: Pass) -> Iterator[Any]:
        for path in self._running:
            workers.start(self._loaders[path])
        for each in self._worker_draws.values():
            each.exchange()
        return super().begin(first, pass_)


def _keeps_users_state(loader: Any) -> bool:
    """A StatefulDataLoader's own way to resume loses the workers' generators, so it is for this."""
    if isinstance(loader.dataset, IterableDataset):
        return not hf_streams.state_loses_samples(loader)
    parts = [loader.dataset, *order_state.parts_of(loader).values()]
    return any(nodes.has_state_dict(type(part)) and not _is_stock(part) for part in parts)


def source_of(data: Any) -> Source | None:
    base = accelerate.base_of(data)
    if type(base).__module__.startswith("torchdata.") and isinstance(base, DataLoader):
        if base is data and _keeps_users_state(base):
            return None
    elif nodes.has_state_dict(type(base)):
        return None
    elif not isinstance(base, DataLoader) or type(base).__iter__ is not DataLoader.__iter__:
        parts = order_state.parts_of(data).items()
        loaders = {
            p: each for p, each in parts if isinstance(each, DataLoader) and workers.persist(each)
        }
        return _AroundLoaders(data, loaders) if loaders else None
    if isinstance(base.dataset, IterableDataset):
        return _StreamLoader(data)
    # Accelerate's dispatcher takes several batches for each that it gives.
    return Reread(data) if type(data).__name__ == "DataLoaderDispatcher" else _MapLoader(data)
