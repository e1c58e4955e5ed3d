"""The lowest version of each package that the callbacks work with."""

import sys

from packaging.version import Version  # Both frameworks depend on it.

from .. import _abi

# docs/frameworks.md states them, and tools/setup/lowest.txt has them tested.
LOWEST = {
    "accelerate": "1.3",
    "peft": "0.14",
    "torch": "2.3",
    "transformers": "4.56",
    "trl": "0.15",
    "lightning": "2.2",
    "pytorch_lightning": "2.2",
}


def too_old(*packages: str) -> _abi.Error | None:
    """Names the first of these packages that is imported and too old."""
    for name in packages:
        if name in sys.modules and name in LOWEST:
            found, lowest = sys.modules[name].__version__, LOWEST[name]
            if Version(found).release < Version(lowest).release:  # A build of 2.2.0.dev0 will do.
                message = f"Relight's callback needs {name} {lowest} or later, and this is {found}."
                return _abi.Error(f"{message} Upgrade {name}.", _abi.ENVIRONMENT)
    return None
