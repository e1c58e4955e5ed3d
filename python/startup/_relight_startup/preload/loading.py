"""Standing around the execution of each module, and telling installed ones from the program's."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_machinery: Any = sys.modules["_frozen_importlib"]
_load = _machinery._load_unlocked
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LAUNCHERS = ("torch", "accelerate")
_holds_distributions: dict[str, bool] = {}


def _module_of_the_command() -> str:
    """That of `python -m`, or the one that a console script calls."""
    if sys.argv[0] == "-m":
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    if os.path.basename(os.path.dirname(sys.argv[0])) != "bin" or not os.path.isfile(sys.argv[0]):
        return ""
    with open(sys.argv[0], "rb") as script:
        words = os.fsdecode(script.read(1000)).split()
    is_generated = "from" in words[:-1] and words[-1].startswith("sys.exit(") and len(words) < 40
    return words[words.index("from") + 1] if is_generated else ""


_PROGRAM = _module_of_the_command().partition(".")[0]


def observe(before: Callable[[ModuleSpec], None], after: Callable[[ModuleSpec], None]) -> None:
    """A finder would not do: it also answers those who only ask, and it sees no import end."""

    def load(spec: ModuleSpec) -> object:
        before(spec)
        try:
            return _load(spec)
        finally:
            after(spec)

    # Tracebacks and warnings pass over the frames of that file.
    load.__code__ = load.__code__.replace(co_filename=_load.__code__.co_filename)
    _machinery._load_unlocked = load


def stop_observing() -> None:
    _machinery._load_unlocked = _load


def is_installed(spec: ModuleSpec) -> bool:
    """An editable package is not, nor the one that the command runs."""
    folder = next(iter(spec.submodule_search_locations or ()), None)
    path = folder or spec.origin or ""
    package = spec.name.partition(".")[0]
    if package in ("relight", "_relight_startup") or os.sep not in path:
        return True
    if package == _PROGRAM and package not in _LAUNCHERS:
        return False
    if "/site-packages/" in path or "/dist-packages/" in path or path.startswith(_STANDARD_LIBRARY):
        return True
    root = path.rsplit(os.sep, spec.name.count(".") + 1)[0]  # As after `pip install --target`.
    if root not in _holds_distributions:
        names = os.listdir(root) if os.access(root, os.R_OK) and os.path.isdir(root) else ()
        _holds_distributions[root] = any(name.endswith(".dist-info") for name in names)
    return _holds_distributions[root] and root != (sys.path[0] or os.getcwd())
