"""Finds, inside an iterator such as islice(loader, 5), state that no restore would bring back."""

import gc
import itertools
import types
import weakref
from collections.abc import Iterator
from typing import Any

from .. import _abi
from .._state.rng import Generators
from .order_state import OrderState

_DEEPEST = 4


def _is_a_pass(value: Any) -> bool:
    """Over a DataLoader."""
    return type(value).__name__.endswith("DataLoaderIter")


def _within(value: Any, depth: int) -> Iterator[Any]:
    yield value
    if depth == 0 or _is_a_pass(value) or type(value) is itertools.cycle:
        return
    if type(value) is types.GeneratorType:
        inner = list(value.gi_frame.f_locals.values()) if value.gi_frame else []
    elif type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator):
        inner = gc.get_referents(value)
    else:
        inner = list(value) if type(value) is tuple and len(value) < 9 else []
    for each in inner:
        yield from _within(each, depth - 1)


class IteratorCheck:
    """Of one inner loop."""

    def __init__(self) -> None:
        self._earlier: list[Any] = []  # The iterators that the last epoch's data held.

    def refuse_in(self, data: Any, tracked: Generators) -> None:
        held = [
            each for each in getattr(data, "__dict__", {}).values() if isinstance(each, Iterator)
        ]
        found = [each for top in (data, *held) for each in _within(top, _DEEPEST)]
        # Persistent workers keep their iterator, and begin it anew.
        passes = [p for p in found if _is_a_pass(p) and not getattr(p, "_persistent_workers", 0)]
        passes += [each for each in found if type(each) is itertools.cycle]
        if any(each is other() for each in passes for other in self._earlier):
            raise _abi.Error(
                "this data goes on with an iterator of the last epoch, whose place a resume would "
                "lose. Give run.batches the loader itself, or a class with a state_dict."
            )
        self._earlier = list(map(_link, passes))
        if not isinstance(data, Iterator):
            return  # Its own generators are kept with it.
        for each in found:
            loader = each._index_sampler if _is_a_pass(each) else each
            if not _is_a_pass(each) and not hasattr(loader, "batch_sampler"):
                continue
            for _, generator in OrderState(loader).generators.values():
                if not any(generator is known for _, known in tracked.values()):
                    raise _abi.Error(
                        f"a loader within this {type(data).__name__} shuffles with a generator of "
                        "its own, which a resume would lose. Give it to the Run as a keyword."
                    )


def _link(iterator: Any) -> Any:
    """A strong one would keep a loader's workers alive."""
    return weakref.ref(iterator) if _is_a_pass(iterator) else lambda: iterator
