"""Reads a checkpoint with no run."""

import dataclasses
import json
import os
import subprocess
import tempfile
from typing import IO, Any, NamedTuple

from .. import _abi
from . import handlers
from .entries import byte_size
from .protocol import Form, Kind
from .root import Saved, blob_name
from .tracker import INTERNAL
from .tree import rebuild


@dataclasses.dataclass
class Shards:
    """What `load` gives for an array whose pieces it cannot join."""

    by_rank: dict[int, Any]


class _Part(NamedTuple):
    """One rank's entries."""

    forms: dict[str, Form]
    data: dict[str, bytearray]
    shards: set[str]
    joined: set[str]  # Whole, from every rank's shards.


_Kinds = dict[str, tuple[Kind, Form]]


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The state in a checkpoint, or in a run directory's newest, verified and in host memory.

    Each keyword of the Run is a key, with a state_dict where the value had one; "state" has
    run.state. A checkpoint that Python did not write gives its entries as NumPy arrays.
    """
    parts = _read(os.fspath(path))
    first = parts[0]
    if blob_name(INTERNAL) not in first.forms:
        numpy = handlers.plugin("numpy").ARRAY
        kinds = [{name: (numpy, form) for name, form in part.forms.items()} for part in parts]
        return {name: _whole(name, parts, kinds) for part in parts for name in part.forms}

    loaded = {}
    for name in first.forms:
        root = name.removesuffix(blob_name(""))
        if root != name and root != INTERNAL and "/" not in root:
            saved = [  # Only rank 0 has what is replicated.
                Saved.parse(root, part.data[name], first.forms | part.forms)
                if name in part.data
                else Saved(None, {})
                for part in parts
            ]
            kinds = [each.arrays for each in saved]
            arrays = {array: _whole(array, parts, kinds) for array in kinds[0]}
            loaded[root] = rebuild(saved[0].tree, root, arrays, None)
    return loaded


def _whole(name: str, parts: list[_Part], kinds: list[_Kinds]) -> Any:
    holders = [rank for rank, part in enumerate(parts) if name in part.data and name in kinds[rank]]
    kind, form = kinds[holders[0]][name]
    contents = [(kinds[rank][name][1], parts[rank].data[name]) for rank in holders]
    if name in parts[0].joined:
        return kind.on_host(*contents[0])
    # What nobody has marked is stored as a shard, even if every rank has the same.
    if not kind.is_shard(form) and (
        name not in parts[holders[0]].shards or contents == contents[:1] * len(parts)
    ):
        return kind.on_host(*contents[0])
    pieces = {rank: kind.on_host(*each) for rank, each in zip(holders, contents, strict=True)}
    whole = kind.joined(form, pieces)
    return Shards(pieces) if whole is None else whole


def _read(path: str) -> list[_Part]:
    with tempfile.TemporaryFile() as complaints:
        command = [_abi.command(), "dump", "--", path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints) as dump:
            assert dump.stdout is not None
            parts = []
            while (part := _parse(dump.stdout)) is not None:
                parts.append(part)
        complaints.seek(0)
        said = complaints.read().decode(errors="replace")
    if dump.returncode != 0:
        message = said.removeprefix("relight: ").strip() or f"could not read {path}"
        raise _abi.Error(message, dump.returncode if dump.returncode > 0 else 1)
    os.write(2, said.encode())  # Such as a newer checkpoint that was passed over.
    return parts


def _parse(stream: IO[bytes]) -> _Part | None:
    """cli/dump/command.cc describes the stream."""
    heading, names = stream.readline(), stream.readline()
    if not names.endswith(b"\n"):
        return None
    entries = json.loads(heading)["entries"]
    forms = {entry["name"]: Form(entry["dtype"], tuple(entry["shape"])) for entry in entries}
    data: dict[str, bytearray] = {}
    for entry in entries:
        name, holder = entry["name"], entry.get("alias_of")
        data[name] = data[holder] if holder else bytearray(byte_size(forms[name]))
    while (line := stream.readline()).endswith(b"\n") and line.strip():
        index, offset, length = map(int, line.split())
        piece = memoryview(data[entries[index]["name"]])[offset : offset + length]
        stream.readinto(piece)  # type: ignore[attr-defined]
    lists = json.loads(names)
    return _Part(forms, data, set(lists["shards"]), set(lists["joined"]))
