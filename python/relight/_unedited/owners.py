"""Finds the places in which a script's own code can keep something from one step to the next."""

import argparse
import collections
import csv
import functools
import gc
import io
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler

from .._launch.imports import STANDARD_LIBRARY
from .._notebook import cells

# The callbacks keep what these hold.
FRAMEWORKS = frozenset({
    "accelerate", "bitsandbytes", "datasets", "lightning", "lightning_fabric", "peft",
    "pytorch_lightning", "relight", "torch", "torchmetrics", "transformers", "trl",
})  # fmt: skip
_MOST_ITEMS = 200  # A longer container is data, and no list of objects.
_MOST_OWNERS = 100_000
_CSV_WRITER = type(csv.writer(io.StringIO()))


class Owner(NamedTuple):
    """An object, a class, a module's globals or a function's closure."""

    read: Callable[[], Mapping[str, Any]]
    write: Callable[[str, Any], object]
    remove: Callable[[str], object]
    names: set[str] | None = None  # That count. None stands for all.
    is_data: bool = False


def package(definition: Any) -> str:
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def _is_frameworks(cls: type) -> bool:
    return package(cls) in FRAMEWORKS


def is_the_scripts(definition: Any) -> bool:
    """Whether a class or a function comes from no installed package."""
    if package(definition) in ("__main__", "__mp_main__"):
        return True
    module = sys.modules.get(getattr(definition, "__module__", ""))
    path = getattr(module, "__dict__", {}).get("__file__") or STANDARD_LIBRARY
    installed = "-packages/" in path or path.startswith(STANDARD_LIBRARY)
    return not installed and not _is_frameworks(definition)


def _closure(function: types.FunctionType) -> Owner:
    enclosed = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def read() -> dict[str, Any]:
        return {
            name: each.cell_contents for name, each in enclosed.items() if each != types.CellType()
        }

    return Owner(
        read,
        lambda name, value: setattr(enclosed[name], "cell_contents", value),
        lambda name: delattr(enclosed[name], "cell_contents"),
    )


def _of_dict(values: dict[str, Any], names: set[str] | None, is_data: bool = False) -> Owner:
    return Owner(lambda: values, values.__setitem__, values.__delitem__, names, is_data)


class Search:
    """Follows the script's own objects and code from `roots`. Paths are alike in each attempt."""

    def __init__(self, roots: Mapping[str, Any], model: torch.nn.Module) -> None:
        self.owners: dict[str, Owner] = {}
        self.files: dict[str, Any] = {}
        self._assigned: set[str] = set()  # The attributes that the script's code assigns.
        self._globals: dict[int, set[str]] = {}  # That it uses, by the id of their namespace.
        self._waiting: collections.deque[tuple[str, Any]] = collections.deque()
        self.met: dict[int, Any] = {}  # By id, which is theirs only while they live.
        for path, root in roots.items():
            self._meet(path, root, is_root=True)
        for name, module in model.named_modules():
            self._meet(f"model.{name}", module, is_root=True)
        settled = -1
        while settled != len(self.met) and len(self.owners) < _MOST_OWNERS:
            settled = len(self.met)
            # Code that was met since may name more of an owner's attributes.
            for path, owner in list(self.owners.items()):
                if not owner.is_data:
                    self._waiting += ((f"{path}.{name}", value) for name, value in held(owner))
            while self._waiting:
                self._meet(*self._waiting.popleft())

    def _meet(self, path: str, value: Any, is_root: bool = False) -> None:
        cls = type(value)
        if id(value) in self.met:
            return
        self.met[id(value)] = value
        if cls in (list, tuple, dict, collections.defaultdict, collections.OrderedDict):
            if len(value) <= _MOST_ITEMS:
                items = value.values() if isinstance(value, dict) else value
                self._waiting += ((f"{path}.{place}", item) for place, item in enumerate(items))
        elif cls in (io.TextIOWrapper, io.BufferedWriter, io.FileIO):
            self.files[path] = value
        elif cls is csv.DictWriter:
            self._waiting.append((path, value.writer))
        elif cls is _CSV_WRITER:  # It shows its file's `write` in no other way.
            self._waiting += ((path, each) for each in gc.get_referents(value))
        elif cls is types.BuiltinMethodType and isinstance(value.__self__, io.IOBase):
            self._waiting.append((path, value.__self__))
        elif cls is types.MethodType:
            self._waiting += ((path, value.__self__), (path, value.__func__))
        elif cls is functools.partial:
            self._waiting.append((path, (value.func, value.args, value.keywords)))
        elif cls is types.FunctionType:
            self._meet_function(path, value)
        elif issubclass(cls, type):
            if is_the_scripts(value):
                self._meet_class(value)
        elif is_root or is_the_scripts(cls) or cls in (argparse.Namespace, types.SimpleNamespace):
            self._meet_object(path, value)

    def _meet_object(self, path: str, value: Any) -> None:
        cls = type(value)
        # The run itself keeps whatever decides the order of the data.
        if issubclass(cls, IterableDataset | Sampler | DataLoader | torch.Tensor | tuple):
            return
        if not isinstance(attributes := getattr(value, "__dict__", None), dict):
            return
        for base in cls.__mro__:
            if is_the_scripts(base) or not (
                _is_frameworks(base) or package(base) in sys.stdlib_module_names
            ):
                self._meet_class(base)
        names = self._assigned if any(map(_is_frameworks, cls.__mro__)) else None
        is_data = issubclass(cls, Dataset) or path == "dataset"
        self.owners[path] = _of_dict(attributes, names, is_data)
        if isinstance(value, torch.nn.Module):  # The script may swap a loss, which has no weights.
            self.owners[f"{path}[]"] = _of_dict(value._modules, self._assigned)
        if is_data and (inner := attributes.get("dataset")) is not None:
            self._meet(f"{path}.dataset", inner, is_root=isinstance(inner, Dataset))

    def _meet_class(self, cls: type) -> None:
        if (path := f"{cls.__module__}:{cls.__qualname__}") in self.owners:
            return
        write, remove = functools.partial(setattr, cls), functools.partial(delattr, cls)
        self.owners[path] = Owner(lambda: vars(cls), write, remove, self._assigned)
        for name, member in vars(cls).items():
            function = getattr(member, "fget" if type(member) is property else "__func__", member)
            if type(function) is types.FunctionType:
                self._meet(f"{path}.{name}", function)

    def _meet_function(self, path: str, function: types.FunctionType) -> None:
        if wrapped := vars(function).get("__wrapped__"):
            return self._meet(path, wrapped)
        if _is_frameworks(function):  # type: ignore[arg-type]
            return
        instructions = list(cells.instructions(function.__code__))
        self._assigned.update(each.argval for each in instructions if each.opname == "STORE_ATTR")
        if not is_the_scripts(function):
            return
        if function.__closure__:
            self.owners[f"{path}()"] = _closure(function)
        if id(namespace := function.__globals__) not in self._globals:
            names = self._globals[id(namespace)] = set()
            self.owners[f"{function.__module__}:{len(self._globals)}"] = _of_dict(namespace, names)
        used = (each.argval for each in instructions if each.opname.endswith("_GLOBAL"))
        self._globals[id(namespace)].update(used)


def held(owner: Owner) -> list[tuple[str, Any]]:
    values = owner.read()
    names = values.keys() if owner.names is None else values.keys() & owner.names
    return [(name, values[name]) for name in sorted(names, key=str)]
