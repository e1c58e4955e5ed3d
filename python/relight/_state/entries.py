"""The library's table of tracked entries, and what it will restore."""

import ctypes
import math
from typing import Any

from .. import _abi
from .protocol import Form, Place

_DTYPES = list(_abi.DTYPES)
_TENSOR_SIZE = ctypes.sizeof(_abi.Tensor)


def byte_size(form: Form) -> int:
    return math.prod(form.shape) * _abi.ITEM_SIZES[form.dtype]


class Entries:
    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        self._library = _abi.library()
        self._tensors: dict[str, tuple[Form, int, _abi.Tensor]] = {}
        self._blobs: dict[str, bytes] = {}
        self._callbacks: list[Any] = []
        self._streams: set[int] = set()
        self.addresses: dict[str, int] = {}
        self.version = 0  # Rises with every change to the tensors.

    def track(self, name: str, address: int, form: Form, flags: int) -> None:
        known = self._tensors.get(name)
        if known is not None and known[0] == form and known[1] == flags:
            if self.addresses[name] == address:
                return
            tensor = known[2]
            tensor.data = address
        else:
            rank = len(form.shape)
            shape, *place = ((ctypes.c_int64 * rank)(*n) for n in (form.shape, *(form.place or ())))
            code = _DTYPES.index(form.dtype)
            tensor = _abi.Tensor(
                _TENSOR_SIZE, name.encode(), address, code, flags, shape, rank, *place
            )
        _abi.check(self._library.relight_track(self._handle, tensor))
        self._tensors[name] = (form, flags, tensor)
        self.addresses[name] = address
        self.version += 1

    def untrack(self, name: str) -> None:
        _abi.check(self._library.relight_untrack(self._handle, name.encode()))
        del self._tensors[name], self.addresses[name]
        self.version += 1

    def ties(self) -> dict[str, str]:
        """For each tensor that shares its memory with others, the least of their names."""
        if len(set(self.addresses.values())) == len(self.addresses):
            return {}
        groups: dict[tuple[int, int], list[str]] = {}
        for name, address in self.addresses.items():
            if size := byte_size(self._tensors[name][0]):
                groups.setdefault((address, size), []).append(name)
        tied = [(name, min(group)) for group in groups.values() if group[1:] for name in group]
        return dict(sorted(tied))

    def put_blob(self, name: str, data: bytes) -> None:
        """What a restore brings is not taken from here, but read ahead with `read`."""

        def give(_: Any, address: Any, length: Any) -> int:
            address[0], length[0] = self._blobs[name], len(self._blobs[name])
            return 0

        if name not in self._blobs:
            save, load = _abi.SaveFn(give), _abi.LoadFn(lambda *_: 0)
            self._callbacks += (save, load)
            _abi.check(self._library.relight_track_blob(self._handle, name.encode(), save, load, 0))
        self._blobs[name] = data

    def add_stream(self, stream: int) -> None:
        if stream not in self._streams:
            _abi.check(self._library.relight_add_stream(self._handle, stream))
            self._streams.add(stream)

    def saved(self) -> dict[str, Form]:
        """Empty in a new run. A standby waits here until it takes over."""
        count = ctypes.c_size_t()
        _abi.check(self._library.relight_saved_count(self._handle, count))
        entry = _abi.Tensor(_TENSOR_SIZE)
        forms = {}
        for index in range(count.value):
            _abi.check(self._library.relight_saved_entry(self._handle, index, entry))
            rank, place = entry.rank, None
            if entry.offset:
                place = Place(tuple(entry.whole_shape[:rank]), tuple(entry.offset[:rank]))
            shape = tuple(entry.shape[:rank]) if rank else ()
            forms[entry.name.decode()] = Form(_DTYPES[entry.dtype], shape, None, place)
        return forms

    def move(self, name: str) -> None:
        """A rescued state gives up its memory as its destinations take theirs."""
        _abi.check(self._library.relight_saved_move(self._handle, name.encode()))

    def read(self, name: str, form: Form) -> bytes:
        data = ctypes.create_string_buffer(byte_size(form))
        _abi.check(self._library.relight_saved_read(self._handle, name.encode(), data, len(data)))
        return data.raw
