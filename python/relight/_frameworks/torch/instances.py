"""Finds objects that the trainer has made but has not shown to Relight."""

import gc
from collections.abc import Iterator
from typing import Any


def _and_subclasses(cls: type[object]) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _and_subclasses(subclass)


def instances_of(cls: type) -> list[Any]:
    found = gc.get_referrers(*_and_subclasses(cls))
    return [each for each in found if issubclass(type(each), cls)]
