"""NumPy's arrays, scalars and generators."""

import contextlib
import importlib
from typing import Any

import numpy as np

from .._abi import DTYPES
from .._state.nodes import Value, from_text, to_text
from .._state.protocol import SMALL_ARRAY, Destination, Form, Kind, Memory, Node, Unstorable

_CODES = {name: code for code, name in DTYPES.items()}


def _dtype_named(name: str) -> Any:
    with contextlib.suppress(TypeError):
        return np.dtype(name)
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))


def _spelled(dtype: Any) -> str:
    if dtype.hasobject or dtype.names is not None or dtype.kind == "T":
        raise Unstorable(f"its dtype is {dtype}. Use arrays of numbers, or a list.")
    return str(dtype.str if dtype.isbuiltin != 2 else dtype.name)


def form_of(array: Any) -> Form:
    """A dtype that checkpoints lack is stored as bytes, in one more dimension."""
    shape, dtype = array.shape, array.dtype
    if dtype.isnative and (code := _CODES.get(dtype.name)):
        return Form(code, shape)
    return Form("U8", (*shape, dtype.itemsize), _spelled(dtype))


def layout_of(form: Form) -> tuple[tuple[int, ...], Any]:
    if form.details is None:
        return form.shape, _dtype_named(DTYPES[form.dtype])
    dtype = _dtype_named(form.details)
    _spelled(dtype)  # Refuses pointers, whatever a checkpoint says.
    return form.shape[:-1], dtype


class Array(Kind):
    """Also the base of CuPy's, whose arrays have the same interface."""

    tag = "numpy:array"

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def allocate(self, form: Form, like: Any) -> Any:
        """A copy of `like`, unless that is None."""
        return np.empty(*layout_of(form)) if like is None else np.array(like, order="C")

    def expose(self, array: Any) -> Memory:
        copy = None if array.flags.c_contiguous else array.copy(order="C")
        return Memory(self.address(array if copy is None else copy), form_of(array), copy)

    def receive(self, form: Form, old: Any, *, reuse: bool, fixed: bool) -> Destination:
        fits = reuse and getattr(old.flags, "writeable", True) and (fixed or form_of(old) == form)
        if fits and old.flags.c_contiguous:
            return Destination(self.address(old), form_of(old), lambda: old)
        new = self.allocate(form, old if fits else None)

        def finish() -> Any:
            if fits:
                old[...] = new
            return old if fits else new

        return Destination(self.address(new), form_of(new), finish)

    def scratch_copy(self, array: Any) -> Any:
        return array.copy() if array.size <= SMALL_ARRAY else None

    def on_host(self, form: Form, data: bytearray) -> Any:
        shape, dtype = layout_of(form)
        return np.frombuffer(data, dtype).reshape(shape)


def _plain(state: Any) -> Any:
    if isinstance(state, np.ndarray):
        return [state.dtype.str, to_text(state.tobytes())]
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.item() if isinstance(state, np.generic) else state


def _unplain(state: Any) -> Any:
    if isinstance(state, list):
        return np.frombuffer(from_text(state[1]), state[0]).copy()
    if isinstance(state, dict):
        return {key: _unplain(value) for key, value in state.items()}
    return state


class _Generator(Node):
    tag = "numpy:generator"
    generator = True

    def split(self, value: Any) -> Any:
        if hasattr(value, "get_state"):
            return _plain(value.get_state(legacy=False))
        return _plain(getattr(value, "bit_generator", value).state)

    def join(self, tree: Any, shell: Any) -> Any:
        if hasattr(shell, "set_state"):
            shell.set_state(_unplain(tree))
        else:
            getattr(shell, "bit_generator", shell).state = _unplain(tree)
        return shell


ARRAY = Array()
GENERATOR = _Generator()
_SCALAR = Value(
    "numpy:scalar",
    lambda scalar: [_spelled(scalar.dtype), to_text(scalar.tobytes())],
    lambda parts: np.frombuffer(from_text(parts[1]), _dtype_named(parts[0]))[0],
)
HANDLERS = (ARRAY, GENERATOR, _SCALAR)


def global_state() -> Any:
    return GENERATOR.split(np.random)


def set_global_state(state: Any) -> None:
    GENERATOR.join(state, np.random)


def handler(cls: type) -> Kind | Node | None:
    if cls in (np.ndarray, np.memmap):
        return ARRAY
    if issubclass(cls, np.generic):
        return _SCALAR
    if any(base.__module__.startswith("numpy.random") for base in cls.__mro__) and issubclass(
        cls, np.random.Generator | np.random.RandomState | np.random.BitGenerator
    ):
        return GENERATOR
    return None
