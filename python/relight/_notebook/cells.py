"""The cells of the IPython shell that this process is, if it is one."""

import ast
import contextlib
import dis
import inspect
import linecache
import sys
import types
from collections.abc import Iterator
from typing import Any

from .. import _abi
from .._abi.process import say

_LOADS, _STORES = ("LOAD_GLOBAL", "LOAD_NAME"), ("STORE_GLOBAL", "STORE_NAME")


def current_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def cells_run() -> int | None:
    """None outside a notebook."""
    return int(shell.execution_count) if (shell := current_shell()) else None


def namespace() -> dict[str, Any]:
    return shell.user_global_ns if (shell := current_shell()) else {}


def _compiled(source: str) -> types.CodeType:
    with contextlib.suppress(SyntaxError, ValueError):
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code: types.CodeType = compile(source, "", "exec", flags, dont_inherit=True)
        return code
    return _compiled("")


def running() -> types.CodeType | None:
    """The whole cell. The shell itself compiles each statement alone."""
    frame, source, names = inspect.currentframe(), "", namespace()
    while frame := frame and frame.f_back:
        if frame.f_globals is names:
            source = "".join(linecache.getlines(frame.f_code.co_filename)) or source
    return _compiled(source) if source else None


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from instructions(constant)


def assigned(code: types.CodeType) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname in _STORES}


def needed(code: types.CodeType) -> set[str]:
    """The global names that it reads before it assigns them."""
    first: dict[str, str] = {}
    for each in instructions(code):
        if each.opname in _LOADS + _STORES:
            first.setdefault(each.argval, each.opname)
    return {name for name, operation in first.items() if operation in _LOADS}


def history() -> Iterator[types.CodeType]:
    """The latest first."""
    sources = shell.history_manager.input_hist_parsed if (shell := current_shell()) else []
    return map(_compiled, reversed(sources))


def _after_a_cell(result: Any) -> None:
    if _abi.library().relight_program_ended(int(not (result and result.success))):
        say("this cell's run is not safe yet. Run the cell again once the mirror is back.")


def end_the_program_with_the_cell() -> None:
    """A run has ended once its program has ended well, and a kernel never exits."""
    if (shell := current_shell()) and _after_a_cell not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", _after_a_cell)
