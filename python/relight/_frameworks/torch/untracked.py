"""Finds an optimizer that steps within the loop, and whose state no restore would bring back."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..._abi import Error
from ..._state.tree import Walk
from ..patching import replaced
from .instances import instances_of
from .optimizer import innermost, state_owner

_LIBRARIES = ("torch", "accelerate", "relight")


def _described(optimizer: Any) -> str:
    """By its class, its variable and the line that has just stepped it."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    if frame is None:
        return type(optimizer).__name__
    variables = {**frame.f_globals, **frame.f_locals}
    owned = getattr(frame.f_locals.get("self"), "__dict__", {})
    variables.update({f"self.{name}": value for name, value in owned.items()})
    name = next((f" '{name}'" for name, value in variables.items() if value is optimizer), "")
    return f"{type(optimizer).__name__}{name} at {frame.f_code.co_filename}:{frame.f_lineno}"


class UntrackedOptimizers:
    """One that is made and used within a single step hands nothing on, and is no concern."""

    def __init__(self, walks: Callable[[], list[Walk]]) -> None:
        self._walks = walks
        self._tracked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._older: weakref.WeakSet[Any] = weakref.WeakSet()  # Than the step under way.
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._unchecked: dict[Any, str] = {}
        self._hook: Any = None

    def listen(self) -> None:
        self._older.update(instances_of(Optimizer))
        self._hook = register_optimizer_step_post_hook(self._note)

    def close(self) -> None:
        if self._hook is not None:
            self._hook.remove()

    def _note(self, optimizer: Any, *_: object) -> None:
        if torch.compiler.is_compiling() or optimizer in self._tracked:
            return
        if optimizer not in self._older:
            self._stepped.add(optimizer)
        elif optimizer not in self._unchecked:
            self._unchecked[optimizer] = _described(optimizer)

    def at_boundary(self) -> None:
        if self._stepped:
            self._older.update(self._stepped)
            self._stepped.clear()
        if not self._unchecked:
            return
        self._tracked.update(self._saved(list(self._unchecked)))
        unchecked, self._unchecked = self._unchecked, {}
        for optimizer, described in unchecked.items():
            if optimizer not in self._tracked:
                raise Error(
                    f"the optimizer {described} steps within the loop but is not tracked, so a "
                    "restore would lose its state. Make it before the loop, and give it to the Run "
                    "as a keyword."
                )

    def _saved(self, optimizers: list[Any]) -> list[Any]:
        """Those that are tracked, or whose state_dict or tensors something tracked has."""
        asked: list[Any] = []

        def noted(optimizer: Any, *arguments: Any, **named: Any) -> Any:
            asked.append(optimizer)
            return type(optimizer).state_dict(optimizer, *arguments, **named)

        # A pre-hook would change how a tracked one is stored.
        with contextlib.ExitStack() as stack:
            for each in optimizers:
                if "state_dict" not in vars(each):
                    stack.enter_context(replaced(each, state_dict=functools.partial(noted, each)))
            walks = self._walks()
        values = (node.value(shell) for walk in walks for _, node, shell in walk.nodes())
        for value in values:
            if isinstance(value, Optimizer):
                asked += (value, innermost(value), state_owner(innermost(value)))
        arrays = {id(array) for walk in walks for array in walk.by_name().values()}
        states = [each.state for each in asked]

        def has_its_state(optimizer: Any) -> bool:
            held = (each for each in optimizer.state.values() if isinstance(each, dict))
            tensors = {id(item) for each in held for item in each.values() if torch.is_tensor(item)}
            shared = any(optimizer.state is state for state in states)
            return shared or (bool(tensors) and tensors <= arrays)

        return list(filter(has_its_state, optimizers))
