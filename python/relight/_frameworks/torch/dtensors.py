"""A DTensor is stored as this rank's piece, with what it takes to make the whole of it again."""

import json
import math
import re
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..._abi import mismatch

_MOST_DIMENSIONS = 8

# What this process has met, by its text. A restore must not make a mesh: that is a collective.
_meshes: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_placements: dict[str, Any] = {}


class Layout(NamedTuple):
    """How a tensor is divided among the ranks, in the words that a checkpoint has for it."""

    mesh: str
    placements: tuple[str, ...]


def _package() -> Any:
    return sys.modules.get("torch.distributed.tensor")


def is_one(tensor: Any) -> bool:
    return isinstance(tensor, getattr(_package(), "DTensor", ()))


def piece(tensor: Any) -> Any:
    """Anything but a DTensor is its own."""
    return tensor._local_tensor if is_one(tensor) else tensor


def describe(tensor: Any) -> dict[str, Any]:
    if (mesh := tensor.device_mesh) not in _meshes:
        _meshes[mesh] = f"{mesh.mesh.tolist()} {mesh.mesh_dim_names}"
    _placements.update({repr(each): each for each in tensor.placements})
    return {
        "mesh": _meshes[mesh],
        "placements": list(map(repr, tensor.placements)),
        "shape": list(tensor.shape),
        "stride": list(tensor.stride()),
    }


def layout_of(described: dict[str, Any] | None) -> Layout | None:
    return Layout(described["mesh"], tuple(described["placements"])) if described else None


def mesh_named(text: str) -> Any:
    """None unless this process has met it."""
    return next((mesh for mesh, known in _meshes.items() if known == text), None)


def own_elements(layout: Layout, shape: Sequence[int]) -> list[range] | None:
    """This rank's indices in each dimension. None if its piece is no such block of the whole."""
    mesh = mesh_named(layout.mesh)
    if mesh is None or mesh.ndim != len(layout.placements):
        return None
    if (coordinate := mesh.get_coordinate()) is None:
        return [range(0)] * len(shape) if shape else None
    cuts: list[
        tuple[int, int, int]
    ] = []  # Each with its dimension, its count and this rank's turn.
    for text, count, turn in reversed(list(zip(layout.placements, mesh.shape, coordinate))):
        if text == "Replicate()":
            continue
        if not (found := re.fullmatch(r"(?:_Strided)?Shard\(dim=(\d+)(?:, sf=(\d+))?\)", text)):
            return None
        dimension, factor = int(found[1]), int(found[2] or 1)
        # FSDP over tensor parallelism cuts what the mesh's later dimensions have left.
        later = math.prod(each[1] for each in cuts if each[0] == dimension)
        if factor not in (1, later) or dimension >= len(shape):
            return None
        cuts.insert(0 if factor == 1 else len(cuts), (dimension, count, turn))
    elements = list(map(range, shape))
    for dimension, count, turn in cuts:
        length = -(-len(elements[dimension]) // count)
        elements[dimension] = elements[dimension][turn * length : (turn + 1) * length]
    return elements


def joined(pieces: dict[int, torch.Tensor], described: dict[str, Any]) -> torch.Tensor | None:
    """The plain tensor of pieces that an earlier release saved, if they lie side by side."""

    def join(mesh: Any, placements: list[str]) -> torch.Tensor:
        if not placements:
            return pieces[mesh]
        if placements[0] == "Replicate()":
            return join(mesh[0], placements[1:])
        dimension = int(placements[0].removeprefix("Shard(dim=").removesuffix(")"))
        return torch.cat([join(inner, placements[1:]) for inner in mesh], dimension)

    mesh = json.JSONDecoder().raw_decode(described["mesh"])[0]
    placements = described["placements"]
    plain = all(re.fullmatch(r"Replicate\(\)|Shard\(dim=\d+\)", each) for each in placements)
    if not plain or not pieces.keys() >= set(torch.tensor(mesh).flatten().tolist()):
        return None
    return join(mesh, placements)


def assemble(local: torch.Tensor, described: dict[str, Any]) -> Any:
    package = _package()
    if (mesh := mesh_named(described["mesh"])) is not None:
        usual = [package.Replicate(), package.Partial(), package.Partial("avg")]
        usual += map(package.Shard, range(_MOST_DIMENSIONS))
        known = {repr(each): each for each in usual} | _placements
        if known.keys() >= set(described["placements"]):
            placements = [known[text] for text in described["placements"]]
            shape, stride = torch.Size(described["shape"]), tuple(described["stride"])
            return package.DTensor.from_local(local, mesh, placements, shape=shape, stride=stride)
    raise mismatch(
        f"the saved state has a DTensor with {described['placements']} over the ranks "
        f"{described['mesh']}, and the trainer tracks none like it. Shard the model as before."
    )
