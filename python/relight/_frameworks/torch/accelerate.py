"""A loader that Accelerate has prepared. It wraps a DataLoader, and reads one batch ahead."""

import importlib
import itertools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ..._data.sample_generators import SampleGenerators
from ..._state import rng
from ..patching import replaced
from .instances import instances_of

_END = object()
_accelerators = weakref.WeakKeyDictionary[Any, list[weakref.ref[Any]]]()


def base_of(data: Any) -> Any:
    """The DataLoader within `data`, or else `data`."""
    return data.base_dataloader if type(data).__module__ == "accelerate.data_loader" else data


def accelerators_of(data: Any) -> list[Any]:
    """Those that prepared it. Each counts the batches of an accumulation, in `step`."""
    if base_of(data) is data:
        return []
    if data not in _accelerators:  # It has no link to them, and the search costs milliseconds.
        found = instances_of(sys.modules["accelerate"].Accelerator)
        _accelerators[data] = [weakref.ref(each) for each in found if data in each._dataloaders]
    return [each for link in _accelerators[data] if (each := link()) is not None]


def prepare_pass(wrapper: Any) -> None:
    """What it does before it asks its DataLoader for an iterator. Twice does no harm."""
    if getattr(wrapper, "rng_types", None) is not None:
        utilities = importlib.import_module("accelerate.utils")
        utilities.synchronize_rng_states(wrapper.rng_types, wrapper.synchronized_generator)
    wrapper.set_epoch(wrapper.iteration)


def through(wrapper: Any, batches: Iterator[Any], resumed: bool) -> Iterator[Any]:
    """A pass of the wrapper, over `batches` of its DataLoader."""
    wrapped = iter(wrapper)
    with replaced(wrapper.base_dataloader, __iter__=lambda: batches):  # It is called by name.
        batch = next(wrapped, _END)
    if batch is not _END:
        yield batch
        del batch
        yield from wrapped
    elif resumed:  # After its last batch. It counts only a pass in which it gave one.
        wrapper.iteration += 1


class ReadAhead:
    """A dataset may draw. The batch that was read ahead must be read again as it was then."""

    def __init__(self, of_samples: SampleGenerators) -> None:
        self._of_samples = of_samples
        self.before: Any = None  # Those and the global generators, at the latest read.

    def read(self, batches: Iterator[Any], again: bool) -> Iterator[Any]:
        if again and self.before:
            now = self._capture()
            self._restore(self.before)
            first = list(itertools.islice(batches, 1))
            self._restore(now)
            yield from first
        while True:
            self.before = self._capture()
            if (batch := next(batches, _END)) is _END:
                return
            yield batch
            del batch

    def _capture(self) -> dict[str, Any]:
        return rng.capture() | {"of_samples": self._of_samples.get()}

    def _restore(self, states: dict[str, Any]) -> None:
        rng.restore(states)
        self._of_samples.set(states.get("of_samples", {}))
