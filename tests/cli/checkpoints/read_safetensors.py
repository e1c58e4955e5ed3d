"""Prints what the safetensors package finds in a file: each name and its bytes, in hex."""

import sys
from pathlib import Path

import safetensors

for name, tensor in sorted(safetensors.deserialize(Path(sys.argv[1]).read_bytes())):
    shape = ",".join(map(str, tensor["shape"]))
    print(f"{name.encode().hex()} {tensor['dtype']}[{shape}] {tensor['data'].hex()}")

with safetensors.safe_open(sys.argv[1], framework="numpy") as file:
    print(file.metadata()["step"], file.get_tensor("known").tolist())
