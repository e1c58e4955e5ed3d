"""The generators in the workers of a map-style DataLoader, which draw as in a plain loop.

A worker answers each request with the batch and with those of its generators that have moved. A
resume gives each worker its latest states, and goes on with the worker whose turn it was.
"""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..._data.sample_generators import SampleGenerators
from ..._state import rng
from . import samplers, workers

States = dict[str, str]  # Of one worker's generators, by path.
_OWN = "own:"  # Before the paths of those that are not global.


class _Request(NamedTuple):
    indices: list[Any]  # Of one batch, or of none.
    states: States | None = None  # To go on from.
    is_new: bool = False  # The worker has drawn nothing that a resume would not draw again.

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, tuple(self)


def _arrive(*fields: Any) -> _Request:
    """The only way into a worker that may have been started long ago, and by anyone."""
    _worker()
    return _Request(*fields)


@functools.cache
def _worker() -> "_Worker":
    worker = _Worker()
    _MapDatasetFetcher.fetch = lambda fetcher, given: worker.answer(fetcher, given)  # type: ignore[method-assign]
    return worker


class _Worker:
    """Lives in the worker's process."""

    def __init__(self) -> None:
        self._plain_fetch: Any = _MapDatasetFetcher.fetch
        self._own: SampleGenerators | None = None
        self._at_first: States = {}

    def answer(self, fetcher: Any, request: Any) -> Any:
        if not isinstance(request, _Request):  # A pass of the script's own.
            return self._fetch(fetcher, request)
        if (own := self._own) is None:
            own = self._own = SampleGenerators(fetcher, rng.on_host())
            self._at_first = _states(own) if request.is_new else {}
        elif not request.indices:
            own.search()
        if request.states:
            states = {path: json.loads(text) for path, text in request.states.items()}
            rng.set_states(rng.on_host(), states)
            own.set({p.removeprefix(_OWN): s for p, s in states.items() if p.startswith(_OWN)})
        batches = [self._fetch(fetcher, indices) for indices in request.indices]
        moved = {path: now for path, now in _states(own).items() if now != self._at_first.get(path)}
        info: Any = torch.utils.data.get_worker_info()
        return info.id, moved, batches

    def _fetch(self, fetcher: Any, indices: Any) -> Any:
        fetch = functools.partial(self._plain_fetch, fetcher, indices)
        if self._own is None:
            return fetch()
        self._own.before_read(fetch)
        batch = fetch()
        self._own.after_read()
        return batch


def _states(own: SampleGenerators) -> States:
    states = rng.states_of(rng.on_host()) | {_OWN + path: each for path, each in own.get().items()}
    return {path: json.dumps(state) for path, state in states.items()}


class WorkerDraws:
    """What the training's process knows of the workers of one loader."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._states: dict[int, States] = {}  # By worker. It is replaced, and never changed.
        self._given = 0  # Batches of this pass.
        self._is_adopted = False  # The workers have yet to get the states.
        self._empty = 0  # Requests for no batch, at the front of this pass.
        self.before_read: dict[str, Any] | None = None  # The state, before the latest batch.

    def state(self) -> dict[str, Any]:
        return {"states": self._states, "given": self._given}

    def adopt(self, state: Mapping[str, Any], under_way: bool) -> None:
        self._states, self._given = state["states"], state["given"] if under_way else 0
        self._is_adopted = bool(self._states)

    def follow(self, earlier: "WorkerDraws") -> None:
        self._states, self._is_adopted = earlier._states, earlier._is_adopted

    def exchange(self) -> None:
        """With persistent workers that are running, between two passes. It draws nothing.

        They may have made batches that nobody took, or a whole pass for the script itself.
        """
        self.before_read = None
        loader = self._loader
        running = getattr(loader._iterator, "_workers", ()) if workers.persist(loader) else ()
        if running and all(each.is_alive() for each in running):  # Ctrl-C ends them.
            requests = self._round(is_new=False)
            with samplers.with_sampler(loader, samplers.SamplerOf(lambda: iter(requests))):
                loader._iterator._reset(loader)  # A subclass may do more in its `__iter__`.
                answers = {worker: states for worker, states, _ in loader._iterator}
            self._states = self._states | answers

    def requests(self, indices: Iterator[Any], is_new: bool) -> Iterator[Any]:
        """What the loader's sampler is to give, in place of `indices`."""
        empty = self._round(is_new) if self._is_adopted else []
        empty += [_Request([], None, is_new)] * (self._given % self._loader.num_workers)
        self._empty = len(empty)
        return itertools.chain(empty, (_Request([each], None, is_new) for each in indices))

    def batches(self, answers: Iterator[Any]) -> Iterator[Any]:
        # The loader then stands as far ahead in its sampler as it did.
        early = list(itertools.islice(answers, self._empty))
        return self._unpacked(itertools.chain(early, answers))

    def _unpacked(self, answers: Iterator[Any]) -> Iterator[Any]:
        self.before_read = self.state()
        for worker, states, batches in answers:
            if batches:
                self._states, self._given = self._states | {worker: states}, self._given + 1
                yield batches.pop()
                self.before_read = self.state()

    def _round(self, is_new: bool) -> list[_Request]:
        """One request for each worker, with no batch."""
        states = self._states if self._is_adopted else {}
        self._is_adopted = False
        return [_Request([], states.get(n), is_new) for n in range(self._loader.num_workers)]
