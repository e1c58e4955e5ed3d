"""What a module holds, as plain values that two processes can compare.

Whatever the program did before an import shows here if the module took it in: a patch, a setting,
a stand-in for a package. It runs no code of the objects that it looks at. The first start pays for
each look, so a large import gets fewer.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_Function, _Builtin, _Module = type(lambda: 0), type(len), type(sys)
_MOST_ITEMS = 16
_MOST_MODULES_IN_DETAIL = 100
_OF_THE_LOADER = frozenset(
    f"__{name}__" for name in ("builtins", "spec", "loader", "doc", "path", "cached", "all")
)
_name_of, _members_of, _base_of = (
    vars(type)[name].__get__ for name in ("__qualname__", "__dict__", "__base__")
)


def namespace(owner: object) -> Mapping[str, Any]:
    """Unlike `vars`, it does not make a lazy module load."""
    if issubclass(type(owner), type):
        return _members_of(owner)  # type: ignore[no-any-return]
    try:
        found = object.__getattribute__(owner, "__dict__")
    except Exception:  # noqa: BLE001 - It has none, or is a proxy for something unset.
        return {}
    return found if type(found) is dict else {}


def briefly(value: Any) -> object:
    kind = type(value)
    if kind is _Function:
        return value.__code__.co_firstlineno  # Its name may be that of a function it stands for.
    if kind in _PLAIN:
        return value
    if issubclass(kind, type):
        return _name_of(value), value is not object and _name_of(_base_of(value))
    if kind is _Builtin or kind is _Module:
        return getattr(value, "__name__", None)
    name = _name_of(kind)
    if name in ("Tensor", "ndarray", "dtype") and kind.__module__ in ("torch", "numpy"):
        return name, str(getattr(value, "dtype", value))
    return name


class Describer:
    """It looks into an object only in the import that brings it, since the program may change it."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}  # Held, so that no id comes twice.
        self.modules(["sys", "os"])

    def modules(self, names: Iterable[str]) -> dict[str, dict[str, object]]:
        """Of those that are loaded."""
        spaces = {name: namespace(sys.modules[name]) for name in names if name in sys.modules}
        look = self._in_detail if len(spaces) <= _MOST_MODULES_IN_DETAIL else self._in_brief
        return {
            name: {k: look(value) for k, value in list(space.items()) if k not in _OF_THE_LOADER}
            for name, space in spaces.items()
        }

    def _in_brief(self, value: Any) -> object:
        if type(value) is _Function:  # Most are.
            return value.__code__.co_firstlineno
        self._seen[id(value)] = value
        return briefly(value)

    def _in_detail(self, value: object) -> object:
        contents = id(value) not in self._seen and _contents(value)
        self._seen[id(value)] = value
        return (briefly(value), contents) if contents else briefly(value)


def _contents(value: Any) -> list[object]:
    """In no order that counts. None of them, if they are many."""
    kind = type(value)
    contents: Any
    if kind is _Function:
        contents = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            try:
                contents.append(cell.cell_contents)
            except ValueError:  # It is not filled yet.
                pass
    elif kind in (list, tuple, set, frozenset):
        contents = value
    elif issubclass(kind, (_Module, _Builtin)):
        return []
    elif issubclass(kind, type):
        return [briefly(member) for key, member in _members_of(value).items() if key[:2] != "__"]
    else:
        contents = (value if kind is dict else namespace(value)).values()
    return list(map(briefly, contents)) if len(contents) <= _MOST_ITEMS else []
