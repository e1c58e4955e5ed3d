"""Which layout a saved tensor gets, now that the trainer may divide its model in another way."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..._state.protocol import Live
from . import dtensors
from .dtensors import Layout


class Whole(NamedTuple):
    """A tensor, whichever rank has which part of it."""

    layout: Layout | None  # None for a plain tensor.
    shape: tuple[int, ...]


def _whole(tensor: torch.Tensor) -> Whole:
    described = dtensors.describe(tensor) if dtensors.is_one(tensor) else None
    return Whole(dtensors.layout_of(described), tuple(tensor.shape))


class Moves:
    """Learns from the tensors that the trainer has, for those that it has yet to make."""

    def __init__(self, saved: Mapping[str, Whole], live: Live) -> None:
        self._saved, self._owners = saved, live.owners
        self._now: dict[str, Whole] = {}  # Where the trainer has decided.
        self._layouts: dict[Whole, set[Layout | None]] = {}
        self._meshes: dict[str, set[str | None]] = {}
        for name, then in saved.items():
            array: Any = live.arrays.get(name)
            # Any other may be a placeholder, for what the loop puts there.
            if name in live.fixed or (dtensors.is_one(array) and _has_lost_its_mesh(then)):
                now = self._now[name] = _whole(array)
                self._layouts.setdefault(then, set()).add(now.layout)
                if then.layout:
                    mesh = now.layout.mesh if now.layout else None
                    self._meshes.setdefault(then.layout.mesh, set()).add(mesh)

    def now(self, name: str) -> Whole:
        if name in self._now:
            return self._now[name]
        then = self._saved[name]
        return then._replace(layout=self._layout(name, then))

    def _layout(self, name: str, then: Whole) -> Layout | None:
        layouts = self._layouts.get(then, set())
        owner = self._owners.get(name, self._owners.get(name.rpartition("/")[0]))
        owners = _whole(owner) if owner is not None else None
        if owners and owners.layout in layouts:  # It lay as its parameter did, and follows that.
            return owners.layout
        if then.layout is None or not _has_lost_its_mesh(then):
            return then.layout
        if len(layouts) == 1:
            return next(iter(layouts))
        if len(meshes := self._meshes.get(then.layout.mesh, set())) == 1:
            mesh = next(iter(meshes))
            return None if mesh is None else then.layout._replace(mesh=mesh)
        return owners.layout if owners and owners.shape == then.shape else then.layout


def _has_lost_its_mesh(saved: Whole) -> bool:
    return saved.layout is not None and dtensors.mesh_named(saved.layout.mesh) is None
