"""What travels between a notebook and its worker: the call one way, its outcome the other."""

import io
import linecache
import marshal
import math
import os
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import cloudpickle

from .identity import Identity

FOLDER_VARIABLE = "_RELIGHT_CALL"
CALL, RESULT, ERROR = "call", "result", "error"

# Definitions of the notebook. They go out by value, and come back by their place in this list:
# loading a copy would rebind the original's methods to stale globals.
Definitions = list[Any]

# While `%%relight` runs: objects that come back by their place too, with their changes apart.
shared: list[Any] = []
_shared_places: dict[int, int] = {}


def share(objects: list[Any]) -> None:
    shared[:] = objects
    _shared_places.clear()
    _shared_places.update((id(value), -1 - place) for place, value in enumerate(objects))


class Separately(dict[Any, Any]):
    """A result whose values come back one by one. One that cannot is replaced by a `Left`."""

    most_bytes = math.inf  # Of each that has a name for its key.


class Left(str):
    """Why a value has not come back."""


class _Bounded(io.BytesIO):
    def __init__(self, most_bytes: float) -> None:
        super().__init__()
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._most_bytes:
            raise OverflowError("it is too large to come back unasked")
        return super().write(data)


def _same(value: Any) -> Any:
    return value


def _with_shared_state(cls: Any, state: dict[str, Any]) -> Any:
    cls._shared_state.update(state)
    value = cls.__new__(cls)
    value.__dict__ = cls._shared_state
    return value


def _each(convert: Callable[[Any, Any], Any], values: Separately) -> Separately:
    converted = Separately()
    for name, value in values.items():
        try:
            converted[name] = value if isinstance(value, Left) else convert(name, value)
        except Exception as error:  # noqa: BLE001 - Any class may refuse in its own way.
            converted[name] = Left(error)
    return converted


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.definitions: Definitions = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            self.definitions.append(value)
        if isinstance(value, types.CodeType):  # cloudpickle may drop the name of its cell.
            return marshal.loads, (marshal.dumps(value),)
        # All of Accelerate's states of one class have one dict.
        if isinstance(state := vars(type(value)).get("_shared_state"), dict):
            return _with_shared_state, (type(value), dict(state))
        # The worker has no widgets to draw on.
        if widgets := sys.modules.get("tqdm.notebook"):
            for name in ("tqdm", "trange"):
                if value is getattr(widgets, name):
                    return _same, (getattr(sys.modules["tqdm.std"], name),)
        return super().reducer_override(value)


class OutcomePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Moves arrays to the host, so that loading them gives the notebook no CUDA context."""

    def __init__(self, file: IO[bytes], definitions: Definitions) -> None:
        super().__init__(file)
        self._places = {id(value): place for place, value in enumerate(definitions)}

    def persistent_id(self, value: Any) -> int | None:
        return self._places.get(id(value), _shared_places.get(id(value)))

    def reducer_override(self, value: Any) -> Any:
        torch, jax, cupy = (sys.modules.get(name) for name in ("torch", "jax", "cupy"))
        # A Parameter is pickled as its data, which then comes here.
        if torch and type(value) is torch.Tensor and (value.is_cuda or not value.is_leaf):
            return _same, (value.detach().cpu(),)
        if jax and isinstance(value, jax.Array):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            return _same, (jax.device_get(jax.random.key_data(value) if is_key else value),)
        if cupy and isinstance(value, cupy.ndarray):
            return _same, (value.get(),)
        return super().reducer_override(value)


class _OutcomeUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], definitions: Definitions) -> None:
        super().__init__(file)
        self._definitions = definitions

    def persistent_load(self, place: Any) -> Any:
        return self._definitions[place] if place >= 0 else shared[-1 - place]


def write_call(path: Path, call: Callable[[], Any], identity: Identity) -> Definitions:
    # With no time of change, linecache keeps an entry that no file backs.
    cells = {
        name: (entry[0], None, list(entry[2]), entry[3])
        for name, entry in list(linecache.cache.items())
        if len(entry) == 4 and (entry[1] is None or not os.path.exists(entry[3]))
    }
    with path.open("wb") as file:
        pickle.dump((sys.path, cells, identity), file)
        pickler = _CallPickler(file)
        # The list is pickled last, when it is complete.
        pickler.dump((call, pickler.definitions))
    return pickler.definitions


def read_call(path: Path) -> tuple[Callable[[], Any], Definitions, Identity]:
    with path.open("rb") as file:
        sys.path[:], cells, identity = pickle.load(file)
        linecache.cache.update(cells)
        call, definitions = pickle.load(file)
    return call, definitions, identity


def write_outcome(path: Path, outcome: Any, definitions: Definitions) -> None:
    def pack(key: object, value: Any) -> bytes:
        file = _Bounded(outcome.most_bytes if isinstance(key, str) else math.inf)
        OutcomePickler(file, definitions).dump(value)
        return file.getvalue()

    packed = _each(pack, outcome) if isinstance(outcome, Separately) else outcome
    unfinished = path.with_suffix(".part")
    with unfinished.open("wb") as file:
        OutcomePickler(file, definitions).dump(packed)
    unfinished.replace(path)


def read_outcome(path: Path, definitions: Definitions) -> Any:
    with path.open("rb") as file:
        outcome = _OutcomeUnpickler(file, definitions).load()
    if isinstance(outcome, Separately):
        return _each(
            lambda _, data: _OutcomeUnpickler(io.BytesIO(data), definitions).load(), outcome
        )
    return outcome
