"""CuPy's arrays, on its current stream. It needs no DLPack, which would hide that stream."""

import importlib
from collections.abc import Sequence
from typing import Any

from .._state.protocol import Form, Kind, Node
from . import numpy


def _cupy() -> Any:
    """Imported late, since `relight.load` needs none."""
    return importlib.import_module("cupy")


class _Array(numpy.Array):
    tag = "cupy:array"

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def allocate(self, form: Form, like: Any) -> Any:
        new = _cupy().empty(*numpy.layout_of(form)) if like is None else like.copy(order="C")
        _cupy().cuda.get_current_stream().synchronize()  # The library may not know it yet.
        return new

    def scratch_copy(self, array: Any) -> Any:
        return None

    def streams(self, arrays: Sequence[Any]) -> Sequence[int]:
        return (_cupy().cuda.get_current_stream().ptr,)


ARRAY = _Array()
HANDLERS = (ARRAY,)


def handler(cls: type) -> Kind | Node | None:
    return ARRAY if issubclass(cls, _cupy().ndarray) else None
