"""Shows, early in a run, that what is saved can be restored."""

import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

from .. import _abi
from . import rng
from .copies import CannotTell, Copier, Uncopied
from .protocol import Node
from .root import Root
from .tree import Walk, rebuild

_REMEDY = "Give it its final form before the loop."


def cannot_restore(path: str, why: str) -> _abi.Error:
    return _abi.Error(f"a restore could not bring '{path}' back: {why}")


class _Trial(Node):
    """Takes a node's place in `rebuild`, and leaves the live object alone."""

    def __init__(self, node: Node, path: str, first_copies: dict[Any, Any], first: bool) -> None:
        self._node, self._path, self._copies, self._first = node, path, first_copies, first
        self.places = node.places

    def join(self, tree: Any, shell: Any) -> Any:
        node = self._node
        try:
            if node.standalone or not node.mutable:
                return node.join(tree, None if node.standalone else shell)
            if node.loads_by_own_code(shell):
                self._load(tree, node.value(shell))
            return node.value(shell)
        except Exception as error:
            raise cannot_restore(
                self._path,
                f"loading what it saves fails with {type(error).__name__}: {str(error).strip()}",
            ) from error

    def _load(self, tree: Any, value: Any) -> None:
        key = self._path, self._node.tag
        if self._first:
            self._copies[key] = Copier()(value)
        if key not in self._copies:
            return
        copy = Copier()
        try:
            self._node.try_loading(copy(tree), copy(self._copies[key]))
        except CannotTell:
            pass
        except Exception as error:
            if re.search(rf"\b({Uncopied.__name__}|[Mm]eta)\b", str(error)):
                return  # It needs something that the copy lacks, such as a large array's elements.
            if not self._first:
                raise
            # Before any step the object itself can tell whether its copy is to blame.
            del self._copies[key]
            self._node.try_loading(tree, value)


class Trials:
    """Loads the state as it is now into copies of the objects as the loop found them."""

    def __init__(self) -> None:
        self._first_copies: dict[Any, Any] = {}

    def run(self, roots: Iterable[Root], first: bool) -> None:
        with rng.preserved(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for root in roots:
                walk, text = root.walk()
                walk.containers.clear()
                walk.shells = {
                    (path, node.tag): (_Trial(node, path, self._first_copies, first), shell)
                    for path, node, shell in walk.nodes()
                }
                rebuild(json.loads(text), root.name, walk.by_name(), walk)


def _form(array: Any) -> str:
    dtype, shape = getattr(array, "dtype", ""), getattr(array, "shape", ())  # DLPack needs neither.
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}"


class ModelShapes:
    """The models as the loop found them. A new worker makes these, and a restore only fills them."""

    def __init__(self, walks: Iterable[Walk]) -> None:
        self._fixed: dict[str, str] = {}
        self._possible: set[str] = set()
        for walk in walks:
            arrays = walk.by_name()
            self._fixed.update({name: _form(arrays[name]) for name in walk.fixed})
            self._possible.update(arrays, *walk.closed.values())

    def refuse_changes(self, walks: Iterable[Walk]) -> None:
        arrays: dict[str, Any] = {}
        for walk in walks:
            arrays.update(walk.by_name())
            closed = (name for names in walk.closed.values() for name in names)
            for name in (*walk.fixed, *closed):
                if name not in self._possible and name in arrays:
                    raise cannot_restore(name, f"it was not there when the loop began. {_REMEDY}")
        for name, began in self._fixed.items():
            if (now := _form(arrays[name]) if name in arrays else "gone") != began:
                what = f"it was {began} when the loop began, and is {now} now"
                raise cannot_restore(name, f"{what}. {_REMEDY}")
