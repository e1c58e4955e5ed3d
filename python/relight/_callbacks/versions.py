"""The lowest version of each package that the callbacks work with."""

import re
import sys

from .. import _abi

# docs/limits.md states them, and tools/setup/lowest.txt has them tested.
LOWEST = {
    "accelerate": "1.3",
    "peft": "0.14",
    "torch": "2.3",
    "transformers": "4.56",
    "trl": "0.15",
    "lightning": "2.2",
    "pytorch_lightning": "2.2",
}


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def too_old(*packages: str) -> _abi.Error | None:
    """Names the first of these packages that is imported and too old."""
    for name in filter(LOWEST.__contains__, packages):
        found = getattr(sys.modules.get(name), "__version__", "")  # TRL 0.22.0 says "unknown".
        if [] < _release(found) < _release(LOWEST[name]):
            message = (
                f"Relight's callback needs {name} {LOWEST[name]} or later, and this is {found}."
            )
            return _abi.Error(f"{message} Upgrade {name}.", _abi.ENVIRONMENT)
    return None
