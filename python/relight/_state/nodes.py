"""How the standard library's types, and objects with a state_dict, are stored."""

import argparse
import array
import base64
import collections
import dataclasses
import enum
import pathlib
import random
import sys
import types
from collections.abc import Callable
from typing import Any

from .protocol import Node

_Convert = Callable[[Any], Any]


def to_text(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()


from_text = base64.b64decode


def class_tag(cls: type) -> str:
    return f"class:{cls.__module__}:{cls.__qualname__}"


def class_named(tag: str) -> type | None:
    module, _, name = tag.removeprefix("class:").partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


class Value(Node):
    """An immutable value, made anew by a restore."""

    mutable = False

    def __init__(self, tag: str, split: _Convert, make: _Convert, standalone: bool = True) -> None:
        self.tag, self._split, self._make, self.standalone = tag, split, make, standalone

    def split(self, value: Any) -> Any:
        return self._split(value)

    def join(self, tree: Any, shell: Any) -> Any:
        return self._make(tree)


class _Collection(Value):
    mutable = True

    def join(self, tree: Any, shell: Any) -> Any:
        made = self._make(tree)
        if shell is None:
            return made
        shell.clear()
        (shell.update if hasattr(shell, "update") else shell.extend)(made)
        return shell


class _Record(Node):
    """A dataclass, a namespace or a named tuple."""

    def __init__(self, cls: type[Any]) -> None:
        self.cls: Any = cls
        self.tag = class_tag(cls)
        self.standalone = class_named(self.tag) is cls
        frozen = dataclasses.is_dataclass(cls) and vars(cls).get("__dataclass_params__")
        self.mutable = not issubclass(cls, tuple) and not getattr(frozen, "frozen", False)

    def split(self, value: Any) -> Any:
        if issubclass(self.cls, tuple):
            return value._asdict()
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return dict(vars(value))

    def join(self, tree: Any, shell: Any) -> Any:
        if issubclass(self.cls, tuple):
            return self.cls(**tree)
        made = self.cls.__new__(self.cls) if shell is None else shell
        for name, value in tree.items():
            object.__setattr__(made, name, value)
        return made


class Stateful(Node):
    tag = "python:state_dict"

    def split(self, value: Any) -> Any:
        return value.state_dict()

    def join(self, tree: Any, shell: Any) -> Any:
        shell.load_state_dict(tree)
        return shell

    def loads_by_own_code(self, shell: Any) -> bool:
        return not type(shell).__module__.startswith("relight.")


class _Random(Node):
    tag = "python:random"
    generator = True

    def split(self, value: Any) -> Any:
        version, words, gauss = value.getstate()
        return [version, to_text(array.array("I", words).tobytes()), gauss]

    def join(self, tree: Any, shell: Any) -> Any:
        shell.setstate((tree[0], tuple(array.array("I", from_text(tree[1]))), tree[2]))
        return shell


def _ordered(items: Any) -> list[Any]:
    """A set's own order differs between processes."""
    return sorted(items, key=repr)


RANDOM = _Random()
_EXACT: dict[type, Node] = {
    tuple: Value("python:tuple", list, tuple),
    bytes: Value("python:bytes", to_text, from_text),
    complex: Value("python:complex", lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    range: Value("python:range", lambda r: [r.start, r.stop, r.step], lambda ends: range(*ends)),
    frozenset: Value("python:frozenset", _ordered, frozenset),
    pathlib.PosixPath: Value("python:path", str, pathlib.Path),
    set: _Collection("python:set", _ordered, set),
    bytearray: _Collection("python:bytearray", to_text, lambda text: bytearray(from_text(text))),
    collections.Counter: _Collection("python:counter", dict, collections.Counter),
    collections.OrderedDict: _Collection("python:ordered_dict", dict, collections.OrderedDict),
    collections.deque: _Collection(
        "python:deque", lambda d: [list(d), d.maxlen], lambda parts: collections.deque(*parts)
    ),
    collections.defaultdict: _Collection("python:defaultdict", dict, dict, standalone=False),
    random.Random: RANDOM,
}
HANDLERS = _EXACT.values()


def has_state_dict(cls: type) -> bool:
    return all(callable(getattr(cls, name, None)) for name in ("state_dict", "load_state_dict"))


def handler(cls: type) -> Node | None:
    if cls in _EXACT:
        return _EXACT[cls]
    if has_state_dict(cls):
        return Stateful()
    if issubclass(cls, enum.Enum):
        tag = class_tag(cls)
        return Value(tag, lambda member: member.value, cls, standalone=class_named(tag) is cls)
    if (
        dataclasses.is_dataclass(cls)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
        or cls in (types.SimpleNamespace, argparse.Namespace)
    ):
        return _Record(cls)
    return None
