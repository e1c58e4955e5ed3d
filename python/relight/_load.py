"""Reads a checkpoint with no run."""

import importlib
import json
import os
import subprocess
import tempfile
from typing import IO, Any

from . import _abi, _tree
from ._entries import byte_size
from ._protocol import Form
from ._root import Saved, blob_name
from ._tracker import INTERNAL


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The state in a checkpoint, or in a run directory's newest, verified and in host memory.

    Each keyword of the Run is a key, with a state_dict where the value had one; "state" has
    run.state. A checkpoint that Python did not write gives its entries as NumPy arrays.
    """
    forms, data = _read(os.fspath(path))
    if blob_name(INTERNAL) not in forms:
        numpy = importlib.import_module("._numpy", __package__).ARRAY
        return {name: numpy.on_host(form, data[name]) for name, form in forms.items()}

    loaded = {}
    for name in forms:
        root = name.removesuffix(blob_name(""))
        if root != name and root != INTERNAL and "/" not in root:
            saved = Saved.parse(root, data[name], forms)
            arrays = {n: kind.on_host(form, data[n]) for n, (kind, form) in saved.arrays.items()}
            loaded[root] = _tree.rebuild(saved.tree, root, arrays, None)
    return loaded


def _read(path: str) -> tuple[dict[str, Form], dict[str, bytearray]]:
    with tempfile.TemporaryFile() as complaints:
        command = [_abi.command(), "dump", "--", path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints) as dump:
            assert dump.stdout is not None
            content = _parse(dump.stdout)
        complaints.seek(0)
        said = complaints.read().decode(errors="replace")
    if dump.returncode != 0:
        message = said.removeprefix("relight: ").strip() or f"could not read {path}"
        raise _abi.Error(message, dump.returncode if dump.returncode > 0 else 1)
    os.write(2, said.encode())  # Such as a newer checkpoint that was passed over.
    return content


def _parse(stream: IO[bytes]) -> tuple[dict[str, Form], dict[str, bytearray]]:
    """A line of JSON lists the entries. Each piece follows a line "ENTRY OFFSET LENGTH"."""
    heading = stream.readline()
    entries = json.loads(heading)["entries"] if heading.endswith(b"\n") else []
    forms = {entry["name"]: Form(entry["dtype"], tuple(entry["shape"])) for entry in entries}
    data: dict[str, bytearray] = {}
    for entry in entries:
        name, holder = entry["name"], entry.get("alias_of")
        data[name] = data[holder] if holder else bytearray(byte_size(forms[name]))
    while (line := stream.readline()).endswith(b"\n"):
        index, offset, length = map(int, line.split())
        piece = memoryview(data[entries[index]["name"]])[offset : offset + length]
        stream.readinto(piece)  # type: ignore[attr-defined]
    return forms, data
