"""What a loader, its samplers or a stream carry from one pass to the next, unknown to the Run.

That is their generators, and the attributes that reading them changes: a count of epochs, or a
list of indices that is shuffled in place.
"""

import collections
import json
import math
import weakref
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from .._state import handlers, rng
from .._state.protocol import Node

_LINKS = (
    "base_dataloader", "dataloader", "loader", "sampler", "batch_sampler", "flattened", "dataset",
)  # fmt: skip
_NO_SETTINGS = ("dataset", "data_source", "dl_state_dict")
_DEEPEST = 6
_MOST_ITEMS = 4_000_000  # In an order that is kept.
_END = object()
_first_orders: "weakref.WeakKeyDictionary[Any, dict[str, list[Any]]]" = weakref.WeakKeyDictionary()


def _decides_the_order(dataset: Any) -> bool:
    is_stream = any(cls.__name__ == "IterableDataset" for cls in type(dataset).__mro__)
    return is_stream or "_sampler" in getattr(dataset, "__dict__", ())  # Lightning wraps one so.


def parts_of(data: Any, path: str = "") -> dict[str, Any]:
    """The objects that decide the order of `data`, by their paths."""
    attributes = getattr(data, "__dict__", None)
    if not isinstance(attributes, dict) or path.count("/") > _DEEPEST:
        return {}
    parts = {path: data}
    for name in _LINKS:
        found = attributes.get(name, attributes.get(f"_{name}"))
        if name == "flattened":
            for index, loader in enumerate(found or ()):
                parts |= parts_of(loader, f"{path}/{index}")
        elif name != "dataset" or _decides_the_order(found):
            parts |= parts_of(found, f"{path}/{name}")
    return parts


def as_generator(value: Any) -> Node | None:
    node = handlers.handler(type(value))
    return node if isinstance(node, Node) and node.generator else None


def _settings(part: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(part).items() if name not in _NO_SETTINGS}


def _first_leaf(value: Any) -> tuple[Any, int]:
    """Also about how many leaves there are."""
    if hasattr(value, "shape") and hasattr(value, "tolist"):
        count = math.prod(value.shape)
        if count and hasattr(value, "flat"):
            return value.flat[:1].tolist()[0], count
        on_host = count and getattr(value, "is_cpu", False) and not value.is_sparse
        return value[(0,) * value.ndim].item() if on_host else None, count
    if isinstance(value, list | tuple | dict) and value:
        leaf, count = _first_leaf(next(iter(value.values() if isinstance(value, dict) else value)))
        return leaf, count * len(value)
    return value, 1


def _text_of_order(value: Any) -> str | None:
    if type(value) in (int, bool):
        return json.dumps(value)
    try:
        leaf, count = _first_leaf(value)
        if isinstance(leaf, int | str) and 1 < count <= _MOST_ITEMS:
            return json.dumps(value, default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        pass  # It holds more than an order.
    return None


def _shaped_like(model: Any, loaded: Any) -> Any:
    """Undoes what JSON did to the types."""
    if isinstance(model, dict) and isinstance(loaded, dict):
        keys = {str(key): key for key in model}
        pairs = ((keys.get(key, key), item) for key, item in loaded.items())
        return {key: _shaped_like(model.get(key), item) for key, item in pairs}
    if not isinstance(loaded, list):
        return loaded
    if isinstance(model, tuple):
        return tuple(map(_shaped_like, model, loaded))
    if isinstance(model, list) and model:
        return [_shaped_like(model[0], item) for item in loaded]
    if hasattr(model, "new_tensor"):
        return model.new_tensor(loaded)
    if hasattr(model, "take"):
        made = model.take([0] * len(loaded), axis=0)
        made[...] = loaded
        return made
    return loaded


def _first_order(part: Any, name: str) -> list[Any] | None:
    """Of a list of samples, which is kept as its permutation since this process first saw it."""
    samples = vars(part).get(name)
    if type(samples) is not list or not 1 < len(samples) <= _MOST_ITEMS:
        return None
    try:
        known = _first_orders.setdefault(part, {})
    except TypeError:  # It has no hash.
        return None
    if set(map(id, known.get(name, ()))) != set(map(id, samples)):
        known[name] = list(samples)
    return known[name]


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


class OrderState:
    def __init__(self, data: Any) -> None:
        self._parts = parts_of(data)
        self.generators: dict[str, tuple[Node, Any]] = {}
        self._owners: dict[str, tuple[dict[str, Any], str]] = {}
        for path, part in self._parts.items():
            # These keep only caches and bookkeeping in their attributes.
            stock = type(part).__module__.startswith(("torch.", "torchdata.", "datasets."))
            for name, value in _settings(part).items():
                if node := as_generator(value):
                    if type(part).__name__ == "SeedableRandomSampler":
                        continue  # It makes one late, and seeds it for each pass.
                    if not any(value is known for _, known in self.generators.values()):
                        self.generators[f"{path}/{name}"] = (node, value)
                elif not stock:
                    self._owners[f"{path}/{name}"] = (vars(part), name)
        self._began = rng.states_of(self.generators) | self._orders()
        self._orders_now: dict[str, str] = {}
        self._at_first: dict[str, int] = {}  # Of each attribute that changes, before it first did.
        self._lasting: dict[str, bool] = {}  # Whether each epoch has the same object, if known.

    def has_weights(self) -> bool:
        """Whether the order follows numbers that the steps may change."""
        values = [value for part in self._parts.values() for value in _settings(part).values()]
        leaves = map(_first_leaf, values)
        return any(
            count > 1 and (leaf is None or isinstance(leaf, float)) for leaf, count in leaves
        )

    def follow(self, earlier: "OrderState") -> None:
        for path in self._began:
            self._lasting[path] = self._holder(path) is earlier._holder(path)
            if self._lasting[path] and path in earlier._at_first:
                self._at_first[path] = earlier._at_first[path]

    def state(self) -> dict[str, Any]:
        if not (kept := [*self.generators, *sorted(self._at_first)]):
            return {}
        began = {path: self._began[path] for path in kept}
        lasting = {path: self._lasting[path] for path in kept if path in self._lasting}
        now = began | self._orders_now | rng.states_of(self.generators)
        at_first = dict(sorted(self._at_first.items()))
        return {"began": began, "now": now, "lasting": lasting, "at_first": at_first}

    def fits(self, state: Mapping[str, Any]) -> bool:
        """Whether `adopt` finds a place for all of it. Other ranks may wrap the data otherwise."""
        return all(path in self._began for path in state.get("now", ()))

    def adopt(self, state: Mapping[str, Any], under_way: bool) -> None:
        for path, now in state.get("now", {}).items():
            if path not in self._began:
                continue
            lasting = state["lasting"].get(path)
            if lasting is not None:
                self._lasting[path] = lasting
            if path in self.generators:
                # One that each epoch makes anew would not stand where the first epoch's began.
                goes_on = state["began"][path] == self._began[path] if lasting is None else lasting
            else:
                self._at_first[path] = state["at_first"][path]
                untouched = _checksum(self._began[path]) == self._at_first[path]
                goes_on = lasting is not False and untouched  # Else the script has set it.
            if under_way or goes_on:
                self._set(path, now)
                self._began[path] = state["began"][path] if under_way else now
                if path not in self.generators:
                    self._orders_now[path] = now

    def begin_here(self, paths: list[str]) -> None:
        """Takes the present states of these generators for those at the start of the pass."""
        self._began |= rng.states_of({p: g for p, g in self.generators.items() if p in paths})

    def rewind(self) -> dict[str, Any]:
        """To the start of the pass. Gives where the generators stood that had moved."""
        now = rng.states_of(self.generators)
        for path in [*self.generators, *self._at_first]:
            self._set(path, self._began[path])
        self._orders_now.clear()
        return {path: state for path, state in now.items() if state != self._began[path]}

    def watch(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Learns which attributes change while `batches` is begun and read."""
        counts = {p: self._owners[p] for p in self._began if isinstance(self._value(p), int)}
        before = {path: json.loads(self._began[path]) for path in counts}
        first = True
        while True:
            batch = next(batches, _END)
            for path, (attributes, name) in counts.items():
                if type(now := attributes.get(name)) in (int, bool) and now != before[path]:
                    self._note(path, json.dumps(now))
            if first or batch is _END:
                self._note_orders(any_change=first)
            if batch is _END:
                return
            yield batch
            del batch
            first = False
            before = {path: attributes.get(name) for path, (attributes, name) in counts.items()}

    def _note_orders(self, any_change: bool) -> None:
        for path, now in self._orders().items():
            began = self._began.get(path, now)
            if now == began or isinstance(self._value(path), int):
                continue
            # By the end the steps may have changed it too, but they do not just reorder it.
            known = any_change or path in self._at_first
            if known or collections.Counter(now) == collections.Counter(began):
                self._note(path, now)

    def _note(self, path: str, now: str) -> None:
        self._at_first.setdefault(path, _checksum(self._began[path]))
        self._orders_now[path] = now

    def _value(self, path: str) -> Any:
        attributes, name = self._owners.get(path, ({}, ""))
        return attributes.get(name)

    def _holder(self, path: str) -> object:
        if path in self.generators:
            return self.generators[path][1]
        return self._parts.get(path.rpartition("/")[0])

    def _orders(self) -> dict[str, str]:
        texts = {path: self._as_text(path)[0] for path in self._owners}
        return {path: text for path, text in texts.items() if text is not None}

    def _as_text(self, path: str) -> tuple[str | None, list[Any] | None]:
        """Also the samples in their first order, if the text is a permutation of them."""
        owner, _, name = path.rpartition("/")
        text = _text_of_order(value := self._value(path))
        if text is not None or (first := _first_order(self._parts[owner], name)) is None:
            return text, None
        places = {id(sample): place for place, sample in enumerate(first)}
        return json.dumps([places[id(sample)] for sample in value]), first

    def _set(self, path: str, state: Any) -> None:
        if path in self.generators:
            node, generator = self.generators[path]
            node.join(state, generator)
            return
        attributes, name = self._owners[path]
        old, loaded = attributes[name], json.loads(state)
        text, first = self._as_text(path)
        if isinstance(old, int):
            attributes[name] = loaded
        elif len(old) != len(loaded) or text == state:
            return
        elif first is not None:
            old[:] = [first[place] for place in loaded]
        elif isinstance(old, dict):
            old.update(_shaped_like(old, loaded))
        elif isinstance(old, tuple):
            attributes[name] = _shaped_like(old, loaded)
        else:
            old[:] = _shaped_like(old, loaded)
