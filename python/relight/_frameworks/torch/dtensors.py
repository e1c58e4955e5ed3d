"""A DTensor is stored as this rank's piece, with what it takes to make the whole of it again."""

import json
import re
import sys
import weakref
from typing import Any

import torch

from ..._abi import mismatch

_MOST_DIMENSIONS = 8

# What this process has met, by its text. A restore must not make a mesh: that is a collective.
_meshes: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_placements: dict[str, Any] = {}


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


def joined(pieces: dict[int, torch.Tensor], described: dict[str, Any]) -> torch.Tensor | None:
    """The plain tensor that these ranks' pieces make up, if they do so side by side."""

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
    mesh = next((mesh for mesh, text in _meshes.items() if text == described["mesh"]), None)
    if mesh is not None:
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
