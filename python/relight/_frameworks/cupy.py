"""CuPy's arrays, on its current stream. It needs no DLPack, which would hide that stream."""

import importlib
from collections.abc import Sequence
from typing import Any

from .._state.protocol import Destination, Form, Kind, Memory, Node
from . import numpy


def _cupy() -> Any:
    """Imported late, since `relight.load` needs none."""
    return importlib.import_module("cupy")


def _form(array: Any) -> Form:
    return numpy.form_of(array.shape, array.dtype)


class _Array(Kind):
    tag = "cupy:array"

    def expose(self, array: Any) -> Memory:
        copy = None if array.flags.c_contiguous else array.copy(order="C")
        return Memory((array if copy is None else copy).data.ptr, _form(array), copy)

    def receive(self, form: Form, old: Any, *, reuse: bool, fixed: bool) -> Destination:
        fits = reuse and (fixed or _form(old) == form)
        if fits and old.flags.c_contiguous:
            return Destination(old.data.ptr, _form(old), lambda: old)
        new = old.copy(order="C") if fits else _cupy().empty(*numpy.layout_of(form))
        _cupy().cuda.get_current_stream().synchronize()  # The library may not know it yet.

        def finish() -> Any:
            if fits:
                old[...] = new
            return old if fits else new

        return Destination(new.data.ptr, _form(new), finish)

    def on_host(self, form: Form, data: bytearray) -> Any:
        return numpy.ARRAY.on_host(form, data)

    def streams(self, arrays: Sequence[Any]) -> Sequence[int]:
        return (_cupy().cuda.get_current_stream().ptr,)


ARRAY = _Array()
HANDLERS = (ARRAY,)


def handler(cls: type) -> Kind | Node | None:
    return ARRAY if issubclass(cls, _cupy().ndarray) else None
