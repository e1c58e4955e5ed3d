"""The lowest version of each package that the callbacks work with."""

import sys

from packaging.version import Version  # Both frameworks depend on it.

from .. import _abi

# docs/frameworks.md states them.
LOWEST = {
    "transformers": "4.56",
    "lightning": "2.2",
    "pytorch_lightning": "2.2",
}


def too_old(*packages: str) -> _abi.Error | None:
    """Names the first of these packages that is imported and too old."""
    for name in packages:
        if name in sys.modules and name in LOWEST:
            found, lowest = sys.modules[name].__version__, LOWEST[name]
            if Version(found).release < Version(lowest).release:
                message = f"Relight's callback needs {name} {lowest} or later, and this is {found}."
                return _abi.Error(f"{message} Upgrade {name}.", _abi.ENVIRONMENT)
    return None
