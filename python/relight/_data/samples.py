"""Recognizes samples again."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

_MOST_ITEMS = 64  # Of each container that a checksum looks into.


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        for key in sorted(value, key=str)[:_MOST_ITEMS]:
            yield from _leaves(value[key])
    elif isinstance(value, list | tuple):
        for item in islice(value, _MOST_ITEMS):
            yield from _leaves(item)
    elif hasattr(value, "flat"):
        yield from _leaves(value.flat[:_MOST_ITEMS].tolist())
    elif getattr(value, "is_cpu", False) and str(value.layout) == "torch.strided":
        yield from _leaves(value.flatten()[:_MOST_ITEMS].tolist())
    else:
        yield value


def checksum(samples: Any, floats: bool = False) -> int:
    """Of their integers and text, or of their other numbers, rounded since machines differ."""
    leaves = list(_leaves(samples))
    if floats:
        words = [f"{leaf:.2g}" for leaf in leaves if isinstance(leaf, float)]
    else:
        words = [repr(leaf) for leaf in leaves if isinstance(leaf, int | str)]
    return zlib.crc32(" ".join(words).encode())
