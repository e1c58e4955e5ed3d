"""One tracked value, such as a model: its arrays, and the blob NAME.json that describes the rest.

The blob is {"format": 1, "tree": TREE, "arrays": [[KIND, DETAILS, [NAME...]]...]}.
"""

import collections
import fnmatch
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .. import _abi
from . import handlers
from .entries import Entries
from .protocol import Form, Kind, Unstorable
from .tree import Context, Walk, dumps, unstorable

FORMAT = 1


def blob_name(root: str) -> str:
    return f"{root}.json"


class Saved(NamedTuple):
    tree: Any
    arrays: dict[str, tuple[Kind, Form]]

    @staticmethod
    def parse(root: str, blob: bytes | bytearray, forms: Mapping[str, Form]) -> "Saved":
        try:
            content = json.loads(blob)
            if content["format"] != FORMAT:
                raise ValueError(f"it has format {content['format']}, and this is format {FORMAT}")
            arrays = {}
            for tag, details, names in content["arrays"]:
                if not isinstance(kind := handlers.named(tag), Kind):
                    raise TypeError(f"it holds arrays of the unknown kind {tag}")
                arrays.update({n: (kind, forms[n]._replace(details=details)) for n in names})
            return Saved(content["tree"], arrays)
        except (ImportError, KeyError, TypeError, ValueError) as why:
            raise _abi.mismatch(
                f"cannot read the saved '{root}': {why}. Use the packages that wrote it."
            ) from why


class Flags:
    """What the trainer has said of some of its arrays."""

    def __init__(self) -> None:
        self.frozen: dict[int, Any] = {}  # By address.
        self.untrained: set[str] = set()  # By name. The library sees whether they stay the same.
        self.non_finite: list[str] = []  # Patterns of names.
        self.shared: list[tuple[str, int]] = []  # The same, with flags. The last match wins.

    def of(self, name: str, address: int) -> int:
        flags = _abi.MAYBE_FROZEN if name in self.untrained else 0
        if address in self.frozen:
            flags = _abi.FROZEN
        if self.non_finite and any(fnmatch.fnmatchcase(name, glob) for glob in self.non_finite):
            flags |= _abi.ALLOW_NON_FINITE
        return flags

    def sharing(self, name: str, kind: Kind, form: Form, walk: Walk) -> int:
        """What is unknown is a shard, which is never lost and never given to the wrong rank."""
        if walk.context.replicas is None or kind.is_shard(form):
            return _abi.SHARD
        for glob, flag in reversed(self.shared):
            if fnmatch.fnmatchcase(name, glob):
                return flag
        while name and name not in walk.sharing:
            name = name.rpartition("/")[0]
        if (known := walk.sharing.get(name)) is not None:
            return known
        return _abi.RANK_LOCAL if math.prod(form.shape) == 1 else _abi.SHARD


class Root:
    """`get` gives the value. With `put`, a restore replaces it; without, it is filled in place."""

    def __init__(
        self,
        name: str,
        context: Context,
        get: Callable[[], Any],
        put: Callable[[Any], None] | None = None,
    ) -> None:
        self.name, self.get, self.put = name, get, put
        self.names: set[str] = set()  # Of the arrays that the library tracks for it.
        self._context = context
        self._seen: object = None
        self._forms: list[tuple[str, str, Any]] = []
        self._table = "[]"

    def walk(self) -> tuple[Walk, str]:
        walk = Walk(self._context, in_place=self.put is None)
        return walk, walk.visit(self.get(), self.name)

    def forget(self) -> None:
        """Makes the next `follow` look at every array."""
        self._seen = None

    def follow(self, entries: Entries, flags: Flags, held: list[Any]) -> Walk:
        """Brings the library's entries up to date."""
        walk, text = self.walk()
        seen = []
        for kind, (names, arrays) in walk.arrays.items():
            for stream in kind.streams(arrays):
                entries.add_stream(stream)
            signature = kind.signature(arrays)
            seen.append((kind, names, object() if signature is None else signature))
        if seen != self._seen:
            self._seen = None
            if self._track(walk, entries, flags, held):
                self._seen = seen
        blob = f'{{"format":{FORMAT},"tree":{text},"arrays":{self._table}}}'
        entries.put_blob(blob_name(self.name), blob.encode())
        return walk

    def _track(self, walk: Walk, entries: Entries, flags: Flags, held: list[Any]) -> bool:
        """Returns whether the entries stay valid while the arrays stay where they are."""
        forms = []
        held_before = len(held)
        unwatched = set(walk.unwatched)
        for name, kind, array in walk.each_array():
            try:
                address, form, keep = kind.expose(array)
            except Unstorable as why:
                raise unstorable(name, why) from None
            if keep is not None:
                held.append(keep)
            flag = _abi.ALLOW_NON_FINITE if name in unwatched else flags.of(name, address)
            entries.track(name, address, form, flag | flags.sharing(name, kind, form, walk))
            self.names.add(name)
            forms.append((name, kind.tag, form.details))

        if forms != self._forms or len(forms) != len(self.names):
            counts = collections.Counter(name for name, _, _ in forms)
            if len(counts) < len(forms):
                raise unstorable(counts.most_common(1)[0][0], "two keys spell this name")
            self.keep_only(set(counts), entries)
            self._forms = forms
            groups: dict[str, list[str]] = {}
            for name, tag, details in forms:
                groups.setdefault(dumps([tag, details])[:-1], []).append(name)
            rows = [f"{start},{dumps(names)}]" for start, names in groups.items()]
            self._table = f"[{','.join(rows)}]"
        return len(held) == held_before

    def keep_only(self, names: set[str], entries: Entries) -> None:
        for name in self.names - names:
            entries.untrack(name)
        self.names = names
