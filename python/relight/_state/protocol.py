"""How a framework plugs in.

Tracked state is a tree. Its arrays go to the library by address, each through its `Kind`. All else
is written as JSON: scalars, lists and dicts as they are, and other objects through their `Node`.

A plug-in is a module in `_frameworks` that `handlers.PLUGINS` names. It is imported only once its
framework has been, and has:

    handler(cls: type) -> Kind | Node | None    for values of this class, if they are its own
    HANDLERS                                    all that it can give, to find one by its tag
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

SMALL_ARRAY = 2**14  # The most elements that `scratch_copy` copies.


class Place(NamedTuple):
    """Where a shard lies in its whole array, by the dimensions of its Form."""

    whole_shape: tuple[int, ...]
    offset: tuple[int, ...]


class Form(NamedTuple):
    """What a checkpoint knows of an array."""

    dtype: str  # One of _abi.DTYPES.
    shape: tuple[int, ...]  # As it lies in memory, row-major.
    details: Any = None  # JSON: whatever else the kind needs to make such an array again.
    place: Place | None = None


class Memory(NamedTuple):
    """Contiguous device or host memory for the library to read."""

    address: int
    form: Form
    keep: Any = None  # Held until the library is done with it: a copy, a capsule.


class Destination(NamedTuple):
    """Contiguous device or host memory for the library to write."""

    address: int
    form: Form  # The saved one, or else the library reports a mismatch.
    finish: Callable[[], Any]  # Called once, when the bytes are there. Gives the array.


class Live(NamedTuple):
    """The trainer's arrays before a restore."""

    arrays: Mapping[str, Any]  # By name.
    fixed: Collection[str]  # The names of those that a restore can only fill.
    owners: Mapping[str, Any]  # What `Node.owners` gives.


class Unstorable(Exception):
    """Says why a value cannot be stored. The core adds its path."""


class Kind:
    """A kind of array."""

    tag: str  # "FRAMEWORK:NAME". Checkpoints hold it.
    mutable = True  # If not, it is refused as a keyword and belongs in run.state.
    donatable = False  # A step may consume it. See donations.py.

    def expose(self, array: Any) -> Memory:
        """Must not wait for the GPU."""
        raise NotImplementedError

    def receive(self, form: Form, old: Any, *, reuse: bool, fixed: bool) -> Destination:
        """Makes room for a saved array. The room must be ready once `streams` have drained.

        `old` is the array of this kind that has the name now, or None. With `reuse`, others hold
        it too, so it is overwritten if it fits; otherwise the core has let go of it. With `fixed`
        it is the destination even if it does not fit, which makes the restore fail.
        """
        raise NotImplementedError

    def on_host(self, form: Form, data: bytearray) -> Any:
        """The array for `relight.load`, which must not touch a GPU."""
        raise NotImplementedError

    def signature(self, arrays: Sequence[Any]) -> object:
        """Equal to the last one only if `expose` would give the same again. None: no telling."""
        return None

    def streams(self, arrays: Sequence[Any]) -> Sequence[int]:
        """Called before the library uses the arrays. Gives the CUDA streams that write them."""
        return ()

    def memory_of(self, arrays: Sequence[Any]) -> object:
        """What keeps their memory allocated, if an array can be given other memory."""
        return None

    def release(self, arrays: Sequence[Any]) -> None:
        """Called when the library has queued its reads, before the trainer goes on."""

    def scratch_copy(self, array: Any) -> Any:
        """An array like it that can be written without harm, and takes little memory. Or None."""
        return None if self.mutable else array

    def is_shard(self, form: Form) -> bool:
        """Whether it is by its nature one rank's piece of a larger array."""
        return False

    def resharded(self, forms: Mapping[str, Form], live: Live) -> dict[str, Form]:
        """Other forms for those saved arrays that the trainer now divides otherwise among ranks."""
        return {}

    def joined(self, form: Form, pieces: dict[int, Any]) -> Any:
        """For shards with no place: the whole from what `on_host` gave for each rank, or None."""
        return None

    def was_donated(self, array: Any) -> bool:
        return False

    def discard(self, array: Any) -> None:
        """Frees a donatable array, as its donation would."""


class Node:
    """A kind of object that is stored as a tree of other values."""

    tag: str  # "FRAMEWORK:NAME". Checkpoints hold it.
    mutable = True  # `join` changes the live object. If not, it is refused as a keyword.
    standalone = False  # `join` works without a shell. If not, the object must precede the loop.
    generator = False  # Of random numbers. `split` must then give plain JSON.

    # If the tree is a list: the paths that `write` gave its items, as endings of the node's own.
    places: tuple[str, ...] = ()

    def split(self, value: Any) -> Any:
        raise NotImplementedError

    def shell(self, value: Any) -> Any:
        """What `join` needs of the live object. Unless that is mutable, it holds no array."""
        return value if self.mutable else None

    def join(self, tree: Any, shell: Any) -> Any:
        raise NotImplementedError

    def value(self, shell: Any) -> Any:
        """The live object, if it is mutable."""
        return shell

    def owners(self, shell: Any, path: str) -> dict[str, Any]:
        """By path: the array that those at or below it belong to, even before they are made."""
        return {}

    def loads_by_own_code(self, shell: Any) -> bool:
        """Whether `join` calls code of the object's, which is then tried early in a run."""
        return False

    def try_loading(self, tree: Any, value: Any) -> None:
        """Calls that code. `value` is a copy of the object: see copies.py."""
        self.join(tree, value)

    def loaded(self, tree: Any) -> Any:
        """What `relight.load` gives for it."""
        return self.join(tree, None) if self.standalone else tree

    def write(self, walk: Any, value: Any, path: str) -> str:
        """`split` as JSON text, for a `tree.Walk`. Override it where walking would be too slow."""
        return str(walk.visit(self.split(value), path))
