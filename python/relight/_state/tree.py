"""Turns a tree of values into JSON text and named arrays, and back.

In the JSON, scalars and lists stand for themselves. Every object is one of

    {"dict": {KEY: TREE}}, {"pairs": [[TREE, TREE]]}, {"array": NAME}, {"node": TAG, "of": TREE}
"""

import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from json.encoder import encode_basestring_ascii as quoted
from typing import Any, NamedTuple

from .._abi import Error, mismatch
from . import handlers
from .protocol import Kind, Node, Unstorable

SCALARS = frozenset({type(None), bool, int, float, str})
MISSING = object()  # Stands for an array that a partial load left out.
_DEEPEST = 100

dumps = json.JSONEncoder(separators=(",", ":")).encode


def child(path: str, key: object) -> str:
    text = str(key)
    if "/" in text or "%" in text:
        text = text.replace("%", "%25").replace("/", "%2F")
    return f"{path}/{text}"


def array_text(name: str) -> str:
    return f'{{"array":{quoted(name)}}}'


def dict_text(items: Iterable[tuple[str, str]]) -> str:
    return '{"dict":{' + ",".join([f"{quoted(key)}:{text}" for key, text in items]) + "}}"


def unstorable(path: str, why: object) -> Error:
    return Error(f"cannot store '{path}': {why}")


def is_data_loader(cls: type) -> bool:
    return issubclass(cls, getattr(sys.modules.get("torch.utils.data"), "DataLoader", ()))


class Context:
    """What lasts from one walk to the next."""

    def __init__(self, lasting: bool = False) -> None:
        self.lasting = lasting  # Whether it is a run's, which will call `at_close`.
        self.ticks = 0  # How many steps or batches this process has begun.
        self.caches: dict[str, Any] = {}  # By path, for the nodes' own use.
        self.replicas: Any = None  # With several ranks, from the loop's start: see torch/ddp.py.
        self.at_close: list[Callable[[], object]] = []


class Walk:
    """One pass over a value. With `in_place`, a restore refills its containers."""

    def __init__(self, context: Context, in_place: bool) -> None:
        self.context = context
        self.arrays: dict[Kind, tuple[list[str], list[Any]]] = {}
        self.shells: dict[tuple[str, str], tuple[Node, Any]] = {}  # By path and tag.
        self.containers: dict[str, Any] = {}
        self.fixed: list[str] = []  # Arrays that the saved state must have in this very shape.
        self.closed: dict[str, frozenset[str]] = {}  # The only arrays there can be below a path.
        self.unwatched: list[str] = []  # Arrays in which NaN is no fault.
        # How the ranks share the arrays at or below a path. None leaves it to their size.
        self.sharing: dict[str, int | None] = {}
        self._in_place = in_place
        self._node_path: str | None = None
        self._depth = 0

    def add(self, kind: Kind, names: Iterable[str], arrays: Iterable[Any]) -> None:
        known_names, known_arrays = self.arrays.setdefault(kind, ([], []))
        known_names.extend(names)
        known_arrays.extend(arrays)

    def each_array(self) -> Iterator[tuple[str, Kind, Any]]:
        for kind, (names, arrays) in self.arrays.items():
            yield from zip(names, itertools.repeat(kind), arrays)

    def by_name(self) -> dict[str, Any]:
        return {name: array for name, _, array in self.each_array()}

    def visit(self, value: Any, path: str) -> str:
        cls = type(value)
        if cls in SCALARS:
            return dumps(value)
        handler = None if cls is list or cls is dict else self._handler(cls, path)
        if isinstance(handler, Kind):
            self.add(handler, (path,), (value,))
            if self._in_place and not self._depth:  # Nothing holds it that could take another.
                self.fixed.append(path)
            return array_text(path)

        self._depth += 1
        if self._depth > _DEEPEST:
            raise unstorable("/".join(path.split("/")[:6]) + "/...", "it contains itself")
        if handler is not None:
            text = self._node(handler, value, path)
        else:
            if self._in_place and path != self._node_path:  # Not what `split` has just made.
                self.containers[path] = value
            text = self._list(value, path) if cls is list else self._dict(value, path)
        self._depth -= 1
        return text

    def _handler(self, cls: type, path: str) -> Kind | Node:
        if found := handlers.handler(cls):
            return found
        if is_data_loader(cls):
            raise unstorable(
                path,
                "it is a DataLoader. Leave it out here, and loop over run.batches(loader), which "
                "keeps its position.",
            )
        raise unstorable(
            path,
            f"it is a {cls.__module__}.{cls.__qualname__}, and Relight pickles nothing. Give the "
            "class state_dict and load_state_dict, or call "
            f"relight.register({cls.__name__}, save, load).",
        )

    def _list(self, value: list[Any], path: str) -> str:
        if SCALARS.issuperset(map(type, value)):
            return dumps(value)
        return "[" + ",".join([self.visit(v, f"{path}/{i}") for i, v in enumerate(value)]) + "]"

    def _dict(self, value: dict[Any, Any], path: str) -> str:
        if {str}.issuperset(map(type, value)):
            if SCALARS.issuperset(map(type, value.values())):
                return f'{{"dict":{dumps(value)}}}'
            return dict_text((key, self.visit(v, child(path, key))) for key, v in value.items())
        pairs = [
            f"[{self.visit(key, child(path, key) + '%')},{self.visit(v, child(path, key))}]"
            for key, v in value.items()
        ]
        return '{"pairs":[' + ",".join(pairs) + "]}"

    def _node(self, node: Node, value: Any, path: str) -> str:
        in_place = self._in_place
        # One node may stand for another, such as a state_dict that is an OrderedDict.
        needed = in_place or not node.standalone
        self.shells[path, node.tag] = (node, node.shell(value) if needed else None)
        self._in_place, self._node_path = in_place and node.standalone, path
        try:
            return f'{{"node":{quoted(node.tag)},"of":{node.write(self, value, path)}}}'
        except Unstorable as why:
            raise unstorable(path, why) from None
        finally:
            self._in_place = in_place

    def nodes(self) -> Iterable[tuple[str, Node, Any]]:
        """The path, handler and shell of each node."""
        return ((path, *found) for (path, _), found in self.shells.items())


def refuse_unstorable(value: Any, path: str) -> None:
    Walk(Context(), in_place=False).visit(value, path)


def rebuild(saved: Any, path: str, arrays: Mapping[str, Any], live: Walk | None) -> Any:
    """The value that `saved` describes. It goes into the objects that `live` met, if given."""
    return _Rebuilder(arrays, live).build(saved, path)


class _Rebuilder(NamedTuple):
    """Closures that called each other would keep the arrays alive until a collection."""

    arrays: Mapping[str, Any]
    live: Walk | None

    def build(self, tree: Any, path: str) -> Any:
        made: Any
        if type(tree) is list:
            made = [
                v if type(v) in SCALARS else self.build(v, f"{path}/{i}")
                for i, v in enumerate(tree)
            ]
        elif type(tree) is not dict:
            return tree
        elif "array" in tree:
            return self.arrays.get(tree["array"], MISSING)
        elif "node" in tree:
            return self.join(tree["node"], tree["of"], path)
        elif "dict" in tree:
            made = {key: self.build(v, child(path, key)) for key, v in tree["dict"].items()}
        else:
            pairs = [(self.build(key, ""), v) for key, v in tree["pairs"]]
            made = {key: self.build(v, child(path, key)) for key, v in pairs}

        old = self.live.containers.get(path) if self.live else None
        if old is None or type(old) is not type(made):
            return made
        old.clear()
        (old.extend if type(old) is list else old.update)(made)
        return old

    def join(self, tag: str, tree: Any, path: str) -> Any:
        found = self.live.shells.get((path, tag)) if self.live else None
        node, shell = found or (handlers.named(tag), None)
        if not isinstance(node, Node):
            node = None
        if node and node.places:
            made = [self.build(item, path + place) for item, place in zip(tree, node.places)]
        else:
            made = self.build(tree, path)
        if self.live is None:
            return node.loaded(made) if node else made
        if node and (found or node.standalone):
            return node.join(made, shell)
        raise mismatch(
            f"the saved '{path}' is a {tag}, but the trainer has none there to restore it into. "
            "Make or register it before the loop, or use a new run directory."
        )
