"""Tells the library when the tracked optimizers are about to write, with no call by the user."""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


class UpdateHooks:
    """An update that it misses, as in a compiled step, only costs the overlap."""

    def __init__(self, optimizers: Iterable[Any], announce: Callable[[], None]) -> None:
        self._announce, self._thread = announce, _thread()
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_step)
            for optimizer in optimizers
            if hasattr(optimizer, "_optimizer_step_pre_hooks")
        ]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _before_step(
        self, _: object, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> _Arguments | None:
        if torch.compiler.is_compiling() or _thread() != self._thread:
            return None
        if callable(closure := named.get("closure")):
            return arguments, {**named, "closure": self._announcing(closure)}
        if len(arguments) == 2 and callable(arguments[1]):
            return (arguments[0], self._announcing(arguments[1])), named
        self._announce()
        return None

    def _announcing(self, closure: Callable[..., Any]) -> Callable[..., Any]:
        """The forward and backward pass are in the closure, as under Lightning."""

        def call(*arguments: Any, **named: Any) -> Any:
            loss = closure(*arguments, **named)
            self._announce()
            return loss

        return call
