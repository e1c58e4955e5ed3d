"""What a cell changes in the notebook's own objects, such as a model from an earlier cell.

Arrays and PyTorch's modules are changed in place, since other names may hold them too.
"""

import contextlib
import io
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle

from . import pickling

Change = tuple[int, str | None]  # A place in `pickling.shared`, and an attribute if it is a module.


def _is_a(value: object, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _is_an_array(value: Any) -> bool:
    is_numpys = _is_a(value, "numpy", "ndarray") and value.flags.writeable
    return (is_numpys and not value.dtype.hasobject) or _is_a(value, "torch", "Tensor")


class _Finder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(_Checksum(), buffer_callback=lambda _: None)
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if _is_an_array(value) or _is_a(value, "torch.nn", "Module"):
            self.found.append(value)
        return (tuple, ()) if _is_an_array(value) else super().reducer_override(value)


class _Checksum(io.RawIOBase):
    value = 0

    def write(self, data: Any) -> int:
        self.value = zlib.crc32(data, self.value)
        return memoryview(data).nbytes


class _Summer(pickling.OutcomePickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, [])

    def reducer_override(self, value: Any) -> Any:
        if not _is_a(value, "torch", "Tensor"):
            return super().reducer_override(value)
        # PyTorch's own pickle holds the address.
        flat = value.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
        return tuple, ((tuple(value.shape), zlib.crc32(flat.numpy())),)


def reachable(given: Mapping[str, Any]) -> list[Any]:
    """The arrays and modules that go to the worker with these."""
    finder = _Finder()
    with contextlib.suppress(Exception):  # Sending them says what is wrong.
        finder.dump(given)
    return finder.found


def checksum(value: Any) -> int | None:
    """In the worker. Shared objects count by their place. None if it cannot be pickled."""
    try:
        _Summer(file := _Checksum()).dump(value)
    except Exception:  # noqa: BLE001 - Any class may refuse in its own way.
        return None
    return file.value


def parts() -> Iterator[tuple[Change, Any]]:
    """Of the shared objects, as they are now."""
    for place, value in enumerate(pickling.shared):
        if _is_a(value, "torch.nn", "Module"):
            yield from (((place, name), part) for name, part in vars(value).items())
        elif _is_a(value, "torch", "Tensor"):
            yield (place, None), (value.detach().cpu(), value.requires_grad)
        else:
            yield (place, None), value.view()


def apply(change: Change, part: Any) -> None:
    """In the notebook."""
    place, name = change
    value = pickling.shared[place]
    if name is not None:
        vars(value)[name] = part
    elif _is_a(value, "torch", "Tensor"):
        data, needs_gradient = part
        if (value.shape, value.dtype) == (data.shape, data.dtype):
            value.data.copy_(data)
        else:
            value.data = data.to(value.device)
        value.requires_grad_(needs_gradient)
    else:
        value[...] = part
