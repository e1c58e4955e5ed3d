"""Persistent workers draw their seed only as they start, which a new process does once more."""

import collections
import weakref
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..._data.sources import length_of
from ..patching import replaced
from . import samplers
from .generators import GENERATOR

# The loaders of run.batches, whose sources know exactly whether their workers were running.
of_sources: "weakref.WeakSet[Any]" = weakref.WeakSet()


def persist(loader: Any) -> bool:
    return bool(loader.persistent_workers and loader.num_workers)


def start(loader: Any, seeding: str | None = None) -> None:
    """With no draw and no batch, so that the next pass begins as a later one does.

    `seeding` is the state of the generator that gave them their seed in an earlier process.
    """
    if loader._iterator is None:
        seeding = seeding or GENERATOR.split(loader.generator or torch.default_generator)
        generator = GENERATOR.join(seeding, torch.Generator())
        with (
            replaced(loader, generator=generator),
            samplers.with_sampler(loader, samplers.SamplerOf(lambda: iter(()))),
        ):
            loader._iterator = loader._get_iterator()


class OtherLoaders:
    """Such as the validation's. A second draw of their seed would shift every later shuffle."""

    def __init__(self) -> None:
        self._running: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._awaited: list[str] = []  # They were running in an earlier process.
        self._original = original = DataLoader._get_iterator

        def get_iterator(loader: Any) -> Any:
            if persist(loader) and loader not in of_sources and loader not in self._running:
                dataset = loader.dataset
                name = f"{type(dataset).__name__} {length_of(dataset)} {loader.batch_size}"
                self._running[loader] = name
                if name in self._awaited:
                    self._awaited.remove(name)
                    start(loader)
                    return iter(loader)
            return original(loader)

        self._replacement = get_iterator
        DataLoader._get_iterator = get_iterator  # type: ignore[method-assign, assignment]

    def state(self) -> list[str]:
        return sorted([*self._running.values(), *self._awaited])

    def put(self, state: list[str]) -> None:
        awaited = collections.Counter(state) - collections.Counter(self._running.values())
        self._awaited = list(awaited.elements())

    def close(self) -> None:
        self._awaited = []
        if DataLoader._get_iterator is self._replacement:
            DataLoader._get_iterator = self._original  # type: ignore[method-assign]
