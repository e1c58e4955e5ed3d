"""JAX's plug-in."""

import sys
from typing import Any

import jax

from ..._state import nodes
from ..._state.protocol import Kind, Node
from .arrays import ARRAY, KEY
from .trees import NNX, PYTREE

HANDLERS = (ARRAY, KEY, PYTREE, NNX)


def _is_pytree(cls: type) -> bool:
    registry: Any = sys.modules["jax._src.tree_util"]
    asked = getattr(jax.tree_util, "is_tree_node", None)
    return bool(asked(cls)) if asked else cls in registry._registry


def handler(cls: type) -> Kind | Node | None:
    if issubclass(cls, jax.Array):
        return KEY if cls.__name__ == "PRNGKeyArray" else ARRAY
    nnx = sys.modules.get("flax.nnx")
    if nnx and issubclass(cls, getattr(nnx, "Pytree", None) or nnx.Object):
        return NNX
    # These are stored alike with JAX and without.
    if issubclass(cls, tuple) or cls.__module__ == "collections" or nodes.has_state_dict(cls):
        return None
    return PYTREE if _is_pytree(cls) else None
