"""Halves the time in which a Python that a test starts imports a framework."""

import atexit
import gc
import os
import sys
from importlib.machinery import PathFinder

gc.set_threshold(500_000)  # Imports make many objects, and little garbage.
# The last collection closes the files of a script, which only tests without a framework look at.
atexit.register(lambda: {"jax", "torch"} & sys.modules.keys() and gc.freeze())
_WITHOUT = os.environ.get("TEST_WITHOUT", "").split()


class _Finder(PathFinder):
    """As if those packages were not installed. A framework imports all that it could use."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in _WITHOUT else super().find_spec(name, path, target)

    @staticmethod
    def find_distributions(context):
        return () if context.name in _WITHOUT else PathFinder.find_distributions(context)


if _WITHOUT:
    sys.meta_path[sys.meta_path.index(PathFinder)] = _Finder
