"""Tells the supervisor while a debugger waits for its user, since that is no hang."""

from __future__ import annotations

import _thread
import os
import sys

from . import imports, stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# By module: the class and the method in which it waits. ipdb and PyTorch's build on pdb's.
_PROMPTS = {
    "pdb": ("Pdb", "interaction"),
    "pudb.debugger": ("Debugger", "interaction"),
    "pydevd": ("PyDB", "do_wait_suspend"),
    "code": ("InteractiveConsole", "interact"),
    "IPython.terminal.interactiveshell": ("TerminalInteractiveShell", "interact"),
}
_waiting: list[object] = []  # Prompts nest, and several threads may be at one.


def install() -> None:
    for name in _PROMPTS:
        imports.after(name, _wrap)


def _wrap(module: Any) -> None:
    name, method = _PROMPTS[module.__spec__.name]
    owner = getattr(module, name, None)
    if (original := getattr(owner, method, None)) is None:
        return  # The program's own module of that name.

    @sys.modules["functools"].wraps(original)  # type: ignore[untyped-decorator]
    def wrapper(self: Any, *arguments: Any, **named: Any) -> Any:
        # A console in the background, unlike a debugger, lets the program run on.
        if method == "interact" and _thread.get_native_id() != os.getpid():
            return original(self, *arguments, **named)
        _waiting.append(self)
        stacks.mark_prompt(True)
        try:
            return original(self, *arguments, **named)
        finally:
            _waiting.pop()
            stacks.mark_prompt(bool(_waiting))

    setattr(owner, method, wrapper)
