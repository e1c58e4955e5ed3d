"""Keeps the library's entries in step with the trainer's objects, and restores into them."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import _abi
from . import handlers
from .donations import Donations
from .entries import Entries
from .protocol import Destination, Kind, Node
from .root import Flags, Root, Saved, blob_name
from .tree import SCALARS, Context, Walk, dumps, rebuild, unstorable

INTERNAL = "relight"  # The root with Relight's own share, which is tracked and restored last.


def refuse_if_stale(name: str, value: Any, rebindable: bool = False) -> None:
    """A restore must be able to reach the trainer through a keyword's value. It has no cycle."""
    cls = type(value)
    handler = handlers.handler(cls) if cls not in SCALARS else None
    if cls in (list, dict) or (isinstance(value, tuple) and value and not rebindable):
        for item in value.values() if cls is dict else value:
            refuse_if_stale(name, item, rebindable=cls in (list, dict))
        return
    immutable = cls in SCALARS or (handler is not None and not handler.mutable)
    # A loop may well assign to a dict's item, but it replaces a tree of immutable arrays whole.
    if immutable and (not rebindable or isinstance(handler, Kind)):
        raise _abi.Error(
            f"{name}= holds an immutable {cls.__name__}, so Relight would never see a new value. "
            f"Keep it in run.state.{name}, and use it from there."
        )


def _untrained(walk: Walk) -> set[str]:
    """The names of the modules' tensors that get no gradient."""
    modules = tuple(f"{path}/" for path, node, _ in walk.nodes() if node.tag == "torch:module")
    return {
        name
        for name, array in walk.by_name().items()
        if name.startswith(modules) and not getattr(array, "requires_grad", True)
    }


def _refuse_late_nodes(walk: Walk, restorable: set[tuple[str, str]]) -> None:
    for path, node, _ in walk.nodes():
        if not node.standalone and (path, node.tag) not in restorable:
            raise unstorable(
                path,
                f"a {node.tag} is restored into an existing one, and none was there when the "
                "loop began. Make it before the loop.",
            )


class Tracker:
    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.context = Context(lasting=True)
        self.flags = Flags()
        self.donations = Donations()
        self.roots: dict[str, Root] = {}
        self.saved: dict[str, Saved] = {}
        self.generators: dict[str, tuple[Node, Any]] = {}  # As of the loop's start.
        self.busy = False  # Whether `release` has work to do.
        self._held: list[Any] = []
        self._walks: dict[str, Walk] = {}
        self._finishers: dict[str, Callable[[], Any]] = {}
        self._restorable: set[tuple[str, str]] | None = None
        self._ties: tuple[int, str] = (-1, "")

    def _ordered(self) -> list[Root]:
        # What is filled in place comes first, so that a name which is tied to it finds it.
        return sorted(self.roots.values(), key=lambda r: (r.name == INTERNAL, r.put is not None))

    def ties(self) -> str:
        if self._ties[0] != self.entries.version:
            self._ties = (self.entries.version, dumps(self.entries.ties()))
        return self._ties[1]

    def follow(self) -> None:
        self.release()
        self.busy = True
        for root in self._ordered():
            walk = self._walks[root.name] = root.follow(self.entries, self.flags, self._held)
            if self._restorable is not None and not self._restorable.issuperset(walk.shells):
                _refuse_late_nodes(walk, self._restorable)

    def release(self) -> None:
        """Lets go of the arrays, whose memory the trainer may want back."""
        walks, self._walks, self.busy = self._walks, {}, False
        for walk in walks.values():
            for kind, (_, arrays) in walk.arrays.items():
                kind.release(arrays)
        self._held.clear()

    def trainers_roots(self) -> list[Root]:
        return [root for root in self.roots.values() if root.name != INTERNAL]

    def walks(self) -> list[Walk]:
        """New ones, over the trainer's roots."""
        return [root.walk()[0] for root in self.trainers_roots()]

    def watch_donations(self) -> None:
        """Call it as step 0 begins."""
        if "jax" in sys.modules:
            self.donations.watch(self.walks())

    def forget(self) -> None:
        for root in self.roots.values():
            root.forget()

    def begin(self) -> bool:
        """Learns what will be restored, if anything. A standby waits in here."""
        self.follow()
        self._restorable = {key for walk in self._walks.values() for key in walk.shells}
        for walk in self._walks.values():
            self.generators.update({p: (n, shell) for p, n, shell in walk.nodes() if n.generator})
            self.flags.untrained |= _untrained(walk)
        self.forget()
        self.release()
        forms = self.entries.saved()
        for name in self.roots:
            if form := forms.get(blob_name(name)):
                blob = self.entries.read(blob_name(name), form)
                self.saved[name] = Saved.parse(name, blob, forms)
        return bool(forms)

    def prepare_restore(self, ties: dict[str, str]) -> None:
        """Gives the library a place for each saved array. What has none, it reports."""
        self.follow()
        self.forget()
        claims: dict[int, str] = {}
        shared: dict[str, tuple[Kind, Destination]] = {}
        for root in self._ordered():
            if root.name in self.saved:
                self._prepare(root, ties, claims, shared)

    def _prepare(
        self,
        root: Root,
        ties: dict[str, str],
        claims: dict[int, str],
        shared: dict[str, tuple[Kind, Destination]],
    ) -> None:
        walk, saved = self._walks[root.name], self.saved[root.name]
        live = {
            name: (kind, array)
            for kind, (names, arrays) in walk.arrays.items()
            for name, array in zip(names, arrays, strict=True)
        }
        walk.arrays.clear()
        if root.put is not None and isinstance(values := root.get(), dict):
            # Dropped first, so that the old and the restored need not fit in memory together.
            for key in saved.tree.get("dict", ()) if root.name != INTERNAL else ():
                values.pop(key, None)

        fixed = set(walk.fixed)
        owners = tuple(f"{p}/" for p, n, _ in walk.nodes() if n.mutable and not n.standalone)
        tracked, frozen = set(fixed), self.flags.frozen
        for name, (kind, form) in saved.arrays.items():
            if any(name.startswith(p) and name not in may for p, may in walk.closed.items()):
                continue
            old_kind, old = live.pop(name, (None, None))
            group = ties.get(name, name)
            reuse = old_kind is kind and (root.put is None or name.startswith(owners))
            # Two names that share memory now may have parted by the saved step.
            if reuse and claims.setdefault(self.entries.addresses[name], group) != group:
                reuse = name in fixed
            if old_kind is kind and not kind.mutable and self.entries.addresses[name] in frozen:
                fixed.add(name)  # A new array would be neither frozen nor free of cost.
            elif old_kind is kind and name in self.donations.names:
                kind.discard(old)
            twin_kind, destination = shared.get(group, (None, None))
            if reuse or destination is None or twin_kind is not kind or destination.form != form:
                old = old if old_kind is kind else None
                destination = kind.receive(form, old, reuse=reuse, fixed=name in fixed)
                destination = destination._replace(finish=functools.cache(destination.finish))
                shared.setdefault(group, (kind, destination))
            flags = self.flags.of(name, destination.address)
            flags |= self.flags.sharing(name, kind, destination.form, walk)
            self.entries.track(name, destination.address, destination.form, flags)
            root.names.add(name)
            tracked.add(name)
            self._finishers[name] = destination.finish
        root.keep_only(tracked, self.entries)

    def finish_restore(self) -> None:
        arrays = {name: finish() for name, finish in self._finishers.items()}
        self._finishers.clear()
        for root in self._ordered():
            if root.name in self.saved:
                tree = self.saved[root.name].tree
                value = rebuild(tree, root.name, arrays, self._walks[root.name])
                if root.put is not None:
                    root.put(value)
        self.release()
