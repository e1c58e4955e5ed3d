"""The arrays of any other library, through DLPack."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

from .._abi import mismatch
from .._state.protocol import Destination, Form, Kind, Memory, Node, Unstorable

_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_LEGACY_STREAM = 1

# By DLPack's code and bits: the stored dtype, and the name in the array API.
_DTYPES = {
    **{(0, bits): (f"I{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): (f"U{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{(2, bits): (f"F{bits}", f"float{bits}") for bits in (16, 32, 64)},
    (4, 16): ("BF16", "bfloat16"),
    (5, 64): ("F32", "complex64"),
    (5, 128): ("F64", "complex128"),
    (6, 8): ("BOOL", "bool"),
}


class _Tensor(ctypes.Structure):
    """DLTensor, with which what a capsule points to begins."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _gpu_of(array: Any) -> int | None:
    place, number = array.__dlpack_device__()
    return int(number) if place in (_CUDA, _MANAGED) else None


def _is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != expected:
            return 0 in shape
        expected *= length
    return True


def _shape(form: Form) -> tuple[int, ...]:
    return form.shape[:-1] if form.details["dtype"].startswith("complex") else form.shape


def _drain_legacy_stream(gpu: int) -> None:
    """Errors are left to the library, which finds a dead context by itself."""
    driver, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), c_void_p()
    if driver.cuDeviceGet(ctypes.byref(device), gpu) == 0:
        if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) != 0:
            return
        if driver.cuCtxPushCurrent_v2(context) == 0:
            driver.cuStreamSynchronize(c_void_p(_LEGACY_STREAM))
            driver.cuCtxPopCurrent_v2(ctypes.byref(context))
        driver.cuDevicePrimaryCtxRelease_v2(device)


class _Array(Kind):
    def __init__(self, tag: str, mutable: bool) -> None:
        self.tag, self.mutable = tag, mutable

    def expose(self, array: Any) -> Memory:
        if (place := array.__dlpack_device__()[0]) not in (_CPU, _CUDA, _PINNED, _MANAGED):
            raise Unstorable(f"its DLPack device type is {int(place)}, and neither CPU nor CUDA")
        try:
            capsule = array.__dlpack__(stream=None if _gpu_of(array) is None else _LEGACY_STREAM)
        except BufferError as why:
            raise Unstorable(f"its __dlpack__ refuses: {why}") from None
        tensor = _open_capsule(capsule, b"dltensor").contents
        if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _DTYPES:
            raise Unstorable(f"no dtype has its DLPack code {tensor.code} and {tensor.bits} bits")
        shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
        if shape and tensor.strides and not _is_row_major(shape, tensor.strides[: tensor.rank]):
            raise Unstorable("it is not contiguous in row-major order. Track the array it views.")
        code, name = _DTYPES[tensor.code, tensor.bits]
        details = {"dtype": name}
        if hasattr(array, "__array_namespace__"):
            details["namespace"] = array.__array_namespace__().__name__
        form = Form(code, (*shape, 2) if name.startswith("complex") else shape, details)
        return Memory((tensor.data or 0) + tensor.byte_offset, form, capsule)

    def receive(self, form: Form, old: Any, *, reuse: bool, fixed: bool) -> Destination:
        namespace = sys.modules.get(form.details.get("namespace", ""))
        fits = old is not None and self.mutable and self.expose(old).form == form
        if fixed or (fits and (reuse or namespace is None)):
            array = old
        elif namespace is not None:
            dtype, device = getattr(namespace, form.details["dtype"]), getattr(old, "device", None)
            array = namespace.empty(_shape(form), dtype=dtype, device=device)
        else:
            raise mismatch(
                f"the saved state has a {form.details['dtype']} array of shape {_shape(form)} "
                "whose library cannot be asked for one. Make a writable one before the loop."
            )
        address, own_form, capsule = self.expose(array)
        self.release((array,))
        return Destination(address, own_form, lambda: (array, capsule)[0])

    def on_host(self, form: Form, data: bytearray) -> Any:
        from . import numpy

        array = numpy.ARRAY.on_host(form._replace(details=None), data)
        is_complex = form.details["dtype"].startswith("complex")
        return array.view(form.details["dtype"])[..., 0] if is_complex else array

    def streams(self, arrays: Sequence[Any]) -> Sequence[int]:
        return (0,) if any(_gpu_of(array) is not None for array in arrays) else ()

    def release(self, arrays: Sequence[Any]) -> None:
        # DLPack can make our stream wait for the producer's, but not the producer's for ours.
        for gpu in set(map(_gpu_of, arrays)):
            if gpu is not None:
                _drain_legacy_stream(gpu)


HANDLERS = _MUTABLE, _IMMUTABLE = _Array("dlpack:array", True), _Array("dlpack:immutable", False)


def handler(cls: type) -> Kind | Node | None:
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(cls, numpy.ndarray):
        return None  # A subclass, such as a masked array, is more than its elements.
    if hasattr(cls, "__dlpack__") and hasattr(cls, "__dlpack_device__"):
        return _MUTABLE if hasattr(cls, "__setitem__") else _IMMUTABLE
    return None
