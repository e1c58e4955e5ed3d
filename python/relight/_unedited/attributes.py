"""What a script's own callbacks, subclasses and functions hand from one step to the next.

Nobody has said what that is. So it is each value that has changed since the training began, and
each whose changes cannot be seen: arrays, generators, and whatever has a state_dict. A value that
has not changed stays as this attempt has made it, such as a folder that is named after the time.
"""

import collections
import copy
import io
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from .. import _abi
from .._abi.process import advice
from .._frameworks.torch.optimizer import innermost
from .._state import handlers
from .._state.entries import byte_size
from .._state.nodes import has_state_dict
from .._state.protocol import Kind, Node, Unstorable
from .._state.tree import SCALARS, Walk
from .owners import FRAMEWORKS, Owner, Search, held, is_the_scripts, package

_MAPPINGS = (dict, collections.defaultdict, collections.OrderedDict, collections.Counter)
_CONTAINERS = (*_MAPPINGS, list, tuple, set, collections.deque)
_MOST_ITEMS, _DEEPEST = 1000, 4  # Of a container whose items are compared.
MOST_BYTES = 16 << 20  # A larger array is data.
_SHAPE_NO_STEP = frozenset({
    "PIL", "_csv", "concurrent", "csv", "datetime", "logging", "matplotlib", "mlflow", "pandas", "rich",
    "subprocess", "tensorboardX", "threading", "tqdm", "wandb",
})  # fmt: skip


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _signature(value: Any, depth: int = 0) -> Any:
    """It differs once the value has changed, as far as a quick look can tell."""
    if type(value) in SCALARS:
        return type(value), value if value == value else None  # noqa: PLR0124 - For NaN.
    if type(value) not in _CONTAINERS:
        return id(value)
    if len(value) > _MOST_ITEMS or depth > _DEEPEST:
        return id(value), len(value)
    keys = list(value) if isinstance(value, dict) else None
    return keys, [_signature(item, depth + 1) for item in _items(value)]


def _copy(value: Any, depth: int = 0) -> Any:
    """Of its containers alone."""
    if type(value) not in _CONTAINERS or len(value) > _MOST_ITEMS or depth > _DEEPEST:
        return value
    if isinstance(value, tuple):
        return tuple(_copy(item, depth + 1) for item in value)
    made = copy.copy(value)
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            made[key] = _copy(value[key], depth + 1)
    return made


def _may_be_state(kind: Kind, array: Any) -> bool:
    """An array that is large, read-only or of an odd sort is taken for a constant."""
    try:
        if getattr(getattr(array, "flags", None), "writeable", True):
            return byte_size(kind.expose(array).form) <= MOST_BYTES
    except Unstorable:
        pass
    return False


def _is_a_handle(value: Any, depth: int = 0) -> bool:
    """A function, a package's object that is no data, or a container with only such."""
    cls = type(value)
    if cls in _CONTAINERS:
        items = _items(value) if depth <= _DEEPEST else ()
        return bool(items) and all(_is_a_handle(item, depth + 1) for item in items)
    is_data = cls in SCALARS or handlers.handler(cls) is not None
    return not (is_data or is_the_scripts(cls) or issubclass(cls, Iterator))


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in _CONTAINERS and not value)


def _put(owner: Owner, name: str, value: Any) -> None:
    """A container is filled in place, since others may hold it too."""
    old: Any = owner.read().get(name)
    if old is value:
        return
    if type(old) is type(value) and type(old) in _CONTAINERS and type(old) is not tuple:
        old.clear()
        (old.update if hasattr(old, "update") else old.extend)(value)
    else:
        owner.write(name, value)


class Attributes:
    """Make it once the run tracks all else, which `walks` have met. `training` is its digest."""

    def __init__(
        self, roots: Mapping[str, Any], model: Any, walks: list[Walk], training: str, strict: bool
    ) -> None:
        self._training, self._strict = training, strict
        self._tracked = {id(array) for walk in walks for array in walk.by_name().values()}
        nodes = [node.value(shell) for walk in walks for _, node, shell in walk.nodes()]
        nodes += [innermost(each) for each in nodes if isinstance(each, torch.optim.Optimizer)]
        self._held = [*nodes, *roots.values(), *model.modules(), *model.parameters()]
        self._held += [*model.buffers(), *walks]
        self._tracked.update(map(id, self._held))
        search = Search(roots, model)
        self._owners, self._known, self.files = search.owners, search.met, search.files
        self._first: dict[tuple[str, str], tuple[Any, Any]] = {}  # A copy, and its signature.
        self._hidden: set[tuple[str, str]] = set()
        for path, owner in self._owners.items():
            for name, value in held(owner):
                self._first[path, name] = _copy(value), _signature(value)
                if self._changes_unseen(f"{path}.{name}", value, owner.is_data):
                    self._hidden.add((path, name))

    def _changes_unseen(self, path: str, value: Any, is_data: bool, depth: int = 0) -> bool:
        cls = type(value)
        if cls in SCALARS or id(value) in self._tracked:
            return False
        if issubclass(cls, type | types.ModuleType | DataLoader | Dataset | Sampler | io.IOBase):
            return False
        if package(cls) == "datasets":
            return False
        if cls in _CONTAINERS:
            if is_data or len(value) > _MOST_ITEMS or depth > _DEEPEST:
                return False
            found = [self._changes_unseen(path, item, False, depth + 1) for item in _items(value)]
            # A restore needs it to be there from the start.
            return any(found) or (cls is collections.defaultdict and self._counts(value))
        if issubclass(cls, Iterator) and not is_data and not has_state_dict(cls):
            if is_the_scripts(cls) or hasattr(value, "close") and cls is not types.GeneratorType:
                return False  # Its attributes are kept, or it is a file of some kind.
            raise _abi.Error(f"'{path}' is an iterator, whose place a restart would lose")
        handler = handlers.handler(cls)
        if isinstance(handler, Kind):
            return not is_data and _may_be_state(handler, value)
        if isinstance(handler, Node) and handler.generator:
            return True
        if isinstance(value, torch.nn.Module):
            tensors = (*value.parameters(), *value.buffers())
            return not is_data and not self._tracked.issuperset(map(id, tensors))
        return has_state_dict(cls) and not is_data

    def _counts(self, value: Any, depth: int = 0) -> bool:
        """Whether it must be stored, or else be refused. A bar, a file or a loader need not."""
        if (cls := type(value)) in SCALARS:
            return True
        if cls in _CONTAINERS and depth <= _DEEPEST:
            return all(self._counts(item, depth + 1) for item in _items(value))
        if id(value) in self._tracked or issubclass(cls, DataLoader | Dataset | io.IOBase):
            return False
        if package(cls) in _SHAPE_NO_STEP:
            return False
        is_frameworks = package(cls) in FRAMEWORKS and not issubclass(cls, Iterator)
        return not is_frameworks or handlers.handler(cls) is not None

    def _changed(self) -> Iterator[tuple[str, str, Any]]:
        for path, owner in self._owners.items():
            for name, value in held(owner):
                first = self._first.get((path, name))
                if (path, name) in self._hidden:
                    yield path, name, value
                elif owner.is_data and type(value) not in SCALARS:
                    continue  # Such as a cache of samples.
                elif (first is None or _is_empty(first[0])) and _is_a_handle(value):
                    continue  # The script makes it when it first needs it, and so will a restart.
                elif (first is None or first[1] != _signature(value)) and self._counts(value):
                    yield path, name, value

    def state_dict(self) -> dict[str, Any]:
        values = {f"{path}.{name}": value for path, name, value in self._changed()}
        return {"training": self._training, "values": values}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._strict and state["training"] != self._training:
            raise _abi.mismatch(
                "this training has other settings than the one that was saved in its place. Give "
                f"{advice('fresh')} to start over, or {advice('allow-changes')} to go on."
            )
        values = state["values"]
        # The hooks for an epoch's start run again before a second restore.
        for path, name, _ in list(self._changed()):
            if f"{path}.{name}" in values:
                continue
            if first := self._first.get((path, name)):
                _put(self._owners[path], name, _copy(first[0]))
            else:
                self._owners[path].remove(name)
        for place, value in values.items():
            path, _, name = place.rpartition(".")
            if path in self._owners:
                _put(self._owners[path], name, value)
