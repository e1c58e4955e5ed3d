"""Chooses how the data of run.batches is taken up again."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .._data import hf_streams
from .._data.sources import Indexed, Pass, Reread, Source, Stateful, Wrapper
from .._state.nodes import has_state_dict


class _WithBar(Wrapper):
    """tqdm(loader)."""

    def start(self, first: int, pass_: Pass) -> Iterator[Any]:
        batches = self.inner.start(first, pass_)
        self.ahead = self.inner.ahead + self.inner.shortfall
        self.data.n = self.data.last_print_n = self.data.initial = first + self.ahead
        return self._shown(batches)

    def _shown(self, batches: Iterator[Any]) -> Iterator[Any]:
        with self.data as bar:
            for batch in batches:
                yield batch
                bar.update()


def source_of(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if (bars := sys.modules.get("tqdm.std")) and isinstance(data, bars.tqdm):
        return _WithBar(data, source_of(data.iterable))
    if isinstance(data, int):
        return Indexed(range(data))
    if isinstance(data, Sequence):
        return Indexed(data)
    if not hasattr(data, "__iter__") and not hasattr(data, "__getitem__"):
        raise TypeError(f"run.batches takes a count or an iterable, not a {type(data).__name__}")
    if "torch" in sys.modules:
        from .._frameworks.torch import loader

        if source := loader.source_of(data):
            return source
    if has_state_dict(type(data)) and not hf_streams.state_loses_samples(data):
        return Stateful(data)
    return Reread(data)
