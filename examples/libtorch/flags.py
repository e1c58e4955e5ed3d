"""Prints the compiler flags for the LibTorch inside this Python's PyTorch.

With --compile-only it leaves out the linker's.
"""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.find_spec("torch")  # Importing it would take seconds.
if spec is None or spec.origin is None:
    sys.exit(f"{sys.executable} has no PyTorch")
package = Path(spec.origin).parent

# conda keeps the library and the headers outside the package, and links to the library.
lib = (package / "lib/libtorch.so").resolve().parent
include = lib.parent / "include"
flags = ["-isystem", include, "-isystem", include / "torch/csrc/api/include"]

if "--compile-only" not in sys.argv:
    # Nothing names a symbol of the CUDA back end, which registers itself as it is loaded.
    flags += [f"-L{lib}", f"-Wl,-rpath,{lib}", "-Wl,--no-as-needed,--allow-shlib-undefined"]
    flags += ["-ltorch", "-ltorch_cpu", "-lc10"]
    if (lib / "libtorch_cuda.so").exists():
        flags += ["-ltorch_cuda"]
print(*flags)
