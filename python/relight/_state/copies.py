"""Copies of the trainer's objects, on which their load_state_dict can be tried without harm.

Unlike copy.deepcopy, this takes next to no memory and copes with files, locks and data sets.
"""

import collections
import copy
import enum
import functools
import logging
import types
import weakref
from typing import Any, NoReturn

from . import handlers
from .protocol import Kind
from .tree import SCALARS

_LONGEST, _MOST_OBJECTS, _DEEPEST = 10_000, 300_000, 100
_SHARED = (
    type, types.ModuleType, types.FunctionType, enum.Enum, logging.Logger, str, bytes, int, float,
    frozenset,
)  # fmt: skip
_CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, set)


class CannotTell(BaseException):
    """The code under trial has used something that has no copy. No `except Exception` hides it."""


def _give_up(*_: object, **__: object) -> NoReturn:
    raise CannotTell


class Uncopied:
    __getattribute__ = __setattr__ = __getitem__ = __setitem__ = __contains__ = _give_up
    __call__ = __iter__ = __next__ = __len__ = __bool__ = __enter__ = __exit__ = _give_up


class Copier:
    """Gives the same copy for the same object."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Any]] = {}  # The original too, or its id could be reused.
        self._depth = 0

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if cls in SCALARS or cls is Uncopied or issubclass(cls, _SHARED):
            return value
        if id(value) not in self._made:
            if len(self._made) > _MOST_OBJECTS or self._depth > _DEEPEST:
                return Uncopied()
            self._depth += 1
            try:
                self._note(value, self._copy(value, cls))
            except Exception:  # noqa: BLE001 - Any class may refuse to be made in this way.
                self._note(value, Uncopied())
            finally:
                self._depth -= 1
        return self._made[id(value)][1]

    def _note(self, value: Any, made: Any) -> Any:
        self._made[id(value)] = (value, made)
        return made

    def _copy(self, value: Any, cls: Any) -> Any:
        if cls is types.MethodType:
            return cls(value.__func__, self(value.__self__))
        if cls is functools.partial:
            return cls(self(value.func), *self(value.args), **self(value.keywords))
        if cls is weakref.ref:
            return functools.partial(lambda target: target, self(value()))
        if issubclass(cls, (tuple, collections.deque, *_CONTAINERS)) and len(value) > _LONGEST:
            return Uncopied()
        if cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
            return tuple.__new__(cls, map(self, value))
        if cls is collections.deque:
            return cls(map(self, value), value.maxlen)

        handler = None if issubclass(cls, _CONTAINERS) else handlers.handler(cls)
        if isinstance(handler, Kind):
            made = handler.scratch_copy(value)
            return Uncopied() if made is None else self._with_attributes(value, made)
        if handler is not None and handler.generator:
            return copy.deepcopy(value)
        if not hasattr(value, "__dict__") and not issubclass(cls, _CONTAINERS):
            return value if handler is not None and not handler.mutable else Uncopied()
        if hasattr(cls, "__del__"):  # The copy would release what the original holds.
            return Uncopied()
        return self._with_attributes(value, self._filled(value, cls))

    def _filled(self, value: Any, cls: Any) -> Any:
        base: Any = next((base for base in _CONTAINERS if issubclass(cls, base)), object)
        made = self._note(value, base.__new__(cls))
        if base is collections.defaultdict:
            made.default_factory = value.default_factory
        if issubclass(base, dict):
            for key, item in value.items():
                base.__setitem__(made, self(key), self(item))
        elif base is not object:
            base.__init__(made, map(self, value))
        return made

    def _with_attributes(self, value: Any, made: Any) -> Any:
        if made is not value and hasattr(value, "__dict__"):
            self._note(value, made)
            vars(made).update({name: self(item) for name, item in vars(value).items()})
        return made
