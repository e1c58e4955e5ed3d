"""Lets a Python in which Relight is not installed import the command's own copy of it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

FOLDER = os.path.dirname(os.path.dirname(__file__))
# As the tarball lays it out, and as the wheel does.
_PLACES = [FOLDER, os.path.normpath(FOLDER + "/../../../..")]


class _Finder:
    @staticmethod
    def find_spec(name: str, _path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if name != "relight":
            return None
        behind = sys.meta_path[sys.meta_path.index(_Finder) + 1 :]
        for places in (None, _PLACES):
            for finder in behind:
                spec = hasattr(finder, "find_spec") and finder.find_spec(name, places)
                if spec and spec.origin:  # Not a mere folder, such as the unpacked tarball.
                    return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder)
