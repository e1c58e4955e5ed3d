"""Classes that are registered as pytrees, and the mutable objects of Flax NNX."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from ..._abi import mismatch
from ..._state import handlers
from ..._state.protocol import Node


def _refuse_others(what: str, saved: Mapping[str, Any], live: Mapping[str, Any]) -> None:
    for name in sorted(saved.keys() | live.keys()):
        then, now = saved.get(name, "absent"), live.get(name, "absent")
        if then != now:
            raise mismatch(
                f"'{name}' is {then} in the saved {what}, but {now} in the trainer's. Use the "
                "original model or a new run directory."
            )


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _children(value: Any) -> tuple[dict[str, Any], Any]:
    found, structure = jax.tree_util.tree_flatten_with_path(value, lambda node: node is not value)
    children = {_name(path): child for path, child in found}
    if len(children) < len(found):  # Such as the keys 1 and "1".
        children = {str(place): child for place, (_, child) in enumerate(found)}
    return children, structure


def _is_code(child: Any) -> bool:
    return callable(child) and handlers.handler(type(child)) is None


class _Shell(NamedTuple):
    cls: type
    structure: Any
    code: dict[str, Any]  # For every child, in order. None for one that is stored.


class _Pytree(Node):
    """Its children are stored. Its static fields and functions come from the live object."""

    tag = "jax:pytree"
    mutable = False

    def split(self, value: Any) -> Any:
        return {name: child for name, child in _children(value)[0].items() if not _is_code(child)}

    def shell(self, value: Any) -> Any:
        children, structure = _children(value)
        code = {name: child if _is_code(child) else None for name, child in children.items()}
        return _Shell(type(value), structure, code)

    def join(self, tree: Any, shell: _Shell) -> Any:
        stored = {name: "present" for name, code in shell.code.items() if code is None}
        _refuse_others(shell.cls.__name__, dict.fromkeys(tree, "present"), stored)
        return shell.structure.unflatten([tree.get(*child) for child in shell.code.items()])


def _shapes(tree: Any) -> dict[str, str]:
    leaves = jax.tree_util.tree_flatten_with_path(tree)[0]
    return {_name(path): f"of shape {getattr(leaf, 'shape', ())}" for path, leaf in leaves}


class _Nnx(Node):
    """A module, an optimizer or an Rngs. Its variables are given the restored arrays."""

    tag = "jax:nnx"

    def split(self, value: Any) -> Any:
        nnx = sys.modules["flax.nnx"]
        return nnx.to_pure_dict(nnx.state(value))

    def join(self, tree: Any, shell: Any) -> Any:
        _refuse_others(type(shell).__name__, _shapes(tree), _shapes(self.split(shell)))
        sys.modules["flax.nnx"].update(shell, tree)
        return shell


PYTREE = _Pytree()
NNX = _Nnx()
