"""Says which program a cell or a called function is, in words that are the same in any kernel."""

import argparse
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import pathlib
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._data.samples import checksum
from . import cells

Identity = tuple[str, tuple[str, ...]]  # The program, and its arguments.
called: Identity | None = None  # In a worker of `relight.call`.

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum, pathlib.PurePath)
_LONGEST = 80  # Characters of an argument that are shown.
_MOST_ITEMS = 1000


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _is_the_users(value: Any) -> bool:
    return getattr(value, "__module__", None) == "__main__"


class _Describer:
    """Follows the notebook's own definitions, and the globals that they use."""

    def __init__(self, results: set[str] | None = None) -> None:
        # A cell changes the notebook. What it assigns, fills or trains is then no part of it.
        self._results, self._in_a_cell = results or set(), results is not None
        self._seen: dict[int, Any] = {}
        self._opaque: set[int] = set()  # Those of which a description tells only a part.

    def opaque_names(self) -> set[str]:
        return {name for name, value in cells.namespace().items() if id(value) in self._opaque}

    def code(self, code: types.CodeType, namespace: Mapping[str, Any]) -> str:
        self._results |= cells.assigned(code) if self._in_a_cell else set()
        names = sorted((cells.needed(code) & namespace.keys()) - self._results)
        return self.value(code) + self._items({name: namespace[name] for name in names})

    def value(self, value: Any) -> str:
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, types.CodeType):
            constants = self._each(value.co_consts)
            return f"{value.co_code.hex()}{constants}{value.co_names}{value.co_varnames}"
        if isinstance(value, tuple):
            return self._each(value)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if id(value) in self._seen:
            return type(value).__name__
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType | type):
            return self._definition(value) if _is_the_users(value) else value.__qualname__
        if isinstance(value, functools.partial):
            return self._each((value.func, value.args, value.keywords))
        if isinstance(value, types.MethodType):
            return self._each((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.value(value.fget)
        if _is_the_users(wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            return self.value(wrapped)
        return self._data(value)

    def _data(self, value: Any) -> str:
        if isinstance(value, dict):
            return self._items(value)
        if isinstance(value, frozenset) or (isinstance(value, set) and not self._in_a_cell):
            return str(sorted(map(self.value, value)))
        kind = self.value(type(value)) if _is_the_users(type(value)) else type(value).__name__
        settings = isinstance(value, argparse.Namespace | types.SimpleNamespace)
        if settings or (dataclasses.is_dataclass(value) and _is_the_users(value)):
            return kind + self._items(getattr(value, "__dict__", {}))
        self._opaque.add(id(value))
        if self._in_a_cell:
            return kind
        if isinstance(value, list):
            return self._each(value)
        if hasattr(value, "shape"):
            return f"{kind}{value.shape}{checksum(value)}/{checksum(value, floats=True)}"
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:1] != "_"}
        return kind + self._items({k: v for k, v in public.items() if isinstance(v, _SCALARS)})

    def _definition(self, value: types.FunctionType | type) -> str:
        if isinstance(value, type):
            own = {
                name: getattr(member, "__func__", member)
                for name, member in vars(value).items()
                if not name.startswith("_") or inspect.isfunction(member)
            }
            return value.__name__ + self._each(value.__bases__) + self._items(own)
        return self.function(value)

    def function(self, function: types.FunctionType) -> str:
        enclosed = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is not assigned yet.
                enclosed.append(cell.cell_contents)
        given = self._each((function.__defaults__, function.__kwdefaults__, *enclosed))
        return self.code(function.__code__, function.__globals__) + given

    def _each(self, values: Sequence[Any]) -> str:
        shown = ", ".join(map(self.value, values[:_MOST_ITEMS]))
        return f"({shown})" if len(values) <= _MOST_ITEMS else f"({shown}, {len(values)} in all)"

    def _items(self, values: Mapping[Any, Any]) -> str:
        pairs = list(values.items())[:_MOST_ITEMS]
        return "{" + ", ".join(f"{self.value(k)}: {self.value(v)}" for k, v in pairs) + "}"


def _is_data(value: Any) -> bool:
    return not isinstance(value, (*_SCALARS, types.ModuleType, types.FunctionType, type))


def _origin(names: set[str]) -> str:
    """The cells that made these objects, whose contents are too large or too random to compare."""
    namespace, found = cells.namespace(), set()
    for cell in cells.history():
        if not (names := {name for name in names if _is_data(namespace.get(name))}):
            break
        if names & (made := cells.assigned(cell)):
            found.add(_Describer().value(cell))
            names = (names - made) | cells.needed(cell)
    return "".join(sorted(found))


def _shown(value: Any) -> str:
    describer = _Describer()
    text = describer.value(value)
    if isinstance(value, _SCALARS) and len(text) <= _LONGEST:
        return text
    return f"<{type(value).__name__} {_digest(text + _origin(describer.opaque_names()))[:8]}>"


def of_a_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Identity:
    describer = _Describer()
    text = describer.value(function)
    if isinstance(function, types.FunctionType) and not _is_the_users(function):
        text += describer.value(function.__code__)
    named = (f"{name}={_shown(kwargs[name])}" for name in sorted(kwargs))
    return _digest(text + _origin(describer.opaque_names())), (*map(_shown, args), *named)


def of_the_cell() -> Identity | None:
    """Of the one that is running, if any is."""
    if (cell := cells.running()) is None:
        return None
    describer = _Describer(results=cells.assigned(cell))
    text = describer.code(cell, cells.namespace())
    return _digest(text + _origin(describer.opaque_names() | cells.needed(cell))), ()
