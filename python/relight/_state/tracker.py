"""Keeps the library's entries in step with the trainer's objects, and restores into them."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .. import _abi
from . import handlers
from .donations import Donations
from .entries import Entries
from .protocol import Destination, Form, Kind, Live, Node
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


class _Placement(NamedTuple):
    """Where a saved array goes. `Kind.receive` explains `reuse` and `fixed`."""

    name: str
    group: str  # The same for arrays that shared their memory when they were saved.
    reuse: bool
    fixed: bool
    discard: bool  # The first step donated the array that has the name now.


class Tracker:
    """The entries match the roots after `follow`, and the saved state after `prepare_restore`.

    It holds the trainer's arrays only from then until `release`. For the training thread alone.
    """

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.context = Context(lasting=True)
        self.flags = Flags()
        self.donations = Donations()
        self.roots: dict[str, Root] = {}
        self.saved: dict[str, Saved] = {}
        self.generators: dict[str, tuple[Node, Any]] = {}  # As of the loop's start.
        self._held: list[Any] = []
        self._holds_memory = False
        self.followed: dict[str, Walk] = {}  # By root, from `follow` to `release`.
        self._finishers: dict[str, Callable[[], Any]] = {}
        self._restorable: set[tuple[str, str]] | None = None
        self._ties: tuple[int, str] = (-1, "")

    def add(
        self, name: str, get: Callable[[], Any], put: Callable[[Any], None] | None = None
    ) -> None:
        root = Root(name, self.context, get, put)
        try:
            root.follow(self.entries, self.flags, [])  # Refuses it now, if at all.
        except _abi.Error:
            root.keep_only(set(), self.entries)
            raise
        root.forget()
        self.roots[name] = root

    def close(self) -> None:
        for undo in self.context.at_close:
            undo()
        self.context.caches.clear()
        self.context.replicas = None
        self.roots.clear()
        self.donations.watched.clear()
        self.release()

    def _ordered(self) -> list[Root]:
        # What is filled in place comes first, so that a name which is tied to it finds it.
        return sorted(self.roots.values(), key=lambda r: (r.name == INTERNAL, r.put is not None))

    def _saved_roots(self) -> list[Root]:
        return [root for root in self._ordered() if root.name in self.saved]

    def ties(self) -> str:
        if self._ties[0] != self.entries.version:
            self._ties = (self.entries.version, dumps(self.entries.ties()))
        return self._ties[1]

    def follow(self) -> None:
        self.release()
        for root in self._ordered():
            walk = self.followed[root.name] = root.follow(self.entries, self.flags, self._held)
            if self._restorable is not None and not self._restorable.issuperset(walk.shells):
                _refuse_late_nodes(walk, self._restorable)

    def hold_memory(self) -> None:
        """Until `release`, whatever the trainer does to the arrays."""
        if not self._holds_memory:
            for walk in self.followed.values():
                self._held += [kind.memory_of(arrays) for kind, (_, arrays) in walk.arrays.items()]
        self._holds_memory = True

    def release(self) -> None:
        """Lets go of the arrays, whose memory the trainer may want back."""
        walks, self.followed = self.followed, {}
        for walk in walks.values():
            for kind, (_, arrays) in walk.arrays.items():
                kind.release(arrays)
        self._held.clear()
        self._holds_memory = False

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
        self._restorable = {key for walk in self.followed.values() for key in walk.shells}
        for walk in self.followed.values():
            self.generators.update({p: (n, shell) for p, n, shell in walk.nodes() if n.generator})
            self.flags.untrained |= _untrained(walk)
        self.forget()
        self.release()
        return self.read_saved(self.roots)

    def read_saved(self, roots: Iterable[str]) -> bool:
        """A restore then puts these roots back. Returns whether there is any saved state."""
        forms, self.saved = self.entries.saved(), {}
        for name in roots:
            if form := forms.get(blob_name(name)):
                blob = self.entries.read(blob_name(name), form)
                self.saved[name] = Saved.parse(name, blob, forms)
        return bool(forms)

    def prepare_restore(self, ties: dict[str, str]) -> None:
        """Gives the library a place for each saved array. What has none, it reports."""
        self.follow()
        self.forget()
        self._reshard()
        by_group: dict[str, tuple[Kind, Destination]] = {}
        for root, placements in self._decide(ties):
            self._place(root, placements, by_group)

    def _reshard(self) -> None:
        """Makes the saved forms those that this rank needs. The library finds their elements."""
        walks = self.followed.values()
        nodes = [each for walk in walks for each in walk.nodes()]
        live = Live(
            {name: array for walk in walks for name, _, array in walk.each_array()},
            {name for walk in walks for name in walk.fixed},
            {p: a for path, node, shell in nodes for p, a in node.owners(shell, path).items()},
        )
        by_kind: dict[Kind, dict[str, Form]] = {}
        for saved in self.saved.values():
            for name, (kind, form) in saved.arrays.items():
                by_kind.setdefault(kind, {})[name] = form
        for kind, forms in by_kind.items():
            changed = kind.resharded(forms, live)
            for saved in self.saved.values():
                saved.arrays.update({n: (kind, changed[n]) for n in changed.keys() & saved.arrays})

    def _decide(self, ties: dict[str, str]) -> list[tuple[Root, list[_Placement]]]:
        """Changes nothing, and gives nothing that would keep an old array alive."""
        decided = []
        group_at: dict[int, str] = {}  # The first to reuse each address.
        for root in self._saved_roots():
            walk, placements = self.followed[root.name], []
            kinds, fixed = {name: kind for name, kind, _ in walk.each_array()}, set(walk.fixed)
            owners = tuple(f"{p}/" for p, n, _ in walk.nodes() if n.mutable and not n.standalone)
            for name, (kind, _) in self.saved[root.name].arrays.items():
                if any(name.startswith(p) and name not in may for p, may in walk.closed.items()):
                    continue
                group, has_old = ties.get(name, name), kinds.get(name) is kind
                address = self.entries.addresses.get(name, 0)
                reuse = has_old and (root.put is None or name.startswith(owners))
                # Two names that share memory now may have parted by the saved step.
                if reuse and group_at.setdefault(address, group) != group:
                    reuse = name in fixed
                # A new array would be neither frozen nor free of cost.
                stays = has_old and not kind.mutable and address in self.flags.frozen
                discard = has_old and not stays and name in self.donations.names
                placements.append(_Placement(name, group, reuse, stays or name in fixed, discard))
            decided.append((root, placements))
        return decided

    def _place(
        self,
        root: Root,
        placements: list[_Placement],
        by_group: dict[str, tuple[Kind, Destination]],
    ) -> None:
        """Lets go of each old array in turn, so that old and new need not fit in memory together."""
        walk, saved = self.followed[root.name], self.saved[root.name]
        olds = {(name, kind): array for name, kind, array in walk.each_array()}
        walk.arrays.clear()
        if root.put is not None and root.name != INTERNAL:
            for key in saved.tree.get("dict", ()):
                root.get().pop(key, None)

        for name, group, reuse, fixed, discard in placements:
            kind, form = saved.arrays[name]
            old = olds.pop((name, kind), None)
            if discard:
                kind.discard(old)
            tied_kind, destination = by_group.get(group, (None, None))
            if reuse or destination is None or tied_kind is not kind or destination.form != form:
                destination = kind.receive(form, old, reuse=reuse, fixed=fixed)
                destination = destination._replace(finish=functools.cache(destination.finish))
                by_group.setdefault(group, (kind, destination))
            flags = self.flags.of(name, destination.address)
            flags |= self.flags.sharing(name, kind, destination.form, walk)
            self.entries.track(name, destination.address, destination.form, flags)
            if root.put is None:  # A second restore would give the others new arrays.
                self.entries.move(name)
            root.names.add(name)
            self._finishers[name] = destination.finish
        root.keep_only({*walk.fixed, *(each.name for each in placements)}, self.entries)

    def finish_restore(self) -> None:
        arrays = {name: finish() for name, finish in self._finishers.items()}
        self._finishers.clear()
        for root in self._saved_roots():
            value = rebuild(self.saved[root.name].tree, root.name, arrays, self.followed[root.name])
            if root.put is not None:
                root.put(value)
        self.release()
