"""How a clean stop leaves the script: as an exception, so that its files get closed."""

import ast
import contextlib
import ctypes
import linecache
import os
import sys
import threading
from types import FrameType
from typing import Any

from .. import _abi
from .._notebook.cells import current_shell


def exception(code: int) -> BaseException:
    if hasattr(sys, "ps1") or current_shell():  # A prompt or a notebook must outlive a stop.
        return KeyboardInterrupt() if code == _abi.INTERRUPTED else SystemExit(code)
    report = threading.excepthook  # It would print a traceback for any but a plain SystemExit.
    threading.excepthook = lambda ended: None if ended.exc_type is Stopped else report(ended)
    return Stopped(code)


class Stopped(SystemExit):
    """Comes back if it is swallowed, or the code after the loop would publish a half-trained model."""

    def __init__(self, code: int = _abi.STOPPED) -> None:
        super().__init__(code)
        self._pid = os.getpid()

    def __del__(self) -> None:
        catcher, main = sys._getframe().f_back, threading.main_thread()
        if catcher is None or self._pid != os.getpid() or not main.is_alive():
            return  # The interpreter is ending.
        if threading.current_thread() is not main:
            raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in_thread(ctypes.c_ulong(main.ident or 0), ctypes.py_object(Stopped))
        elif not catcher.f_globals.get("__name__", "").startswith("multiprocessing."):
            _raise_at_next_line(catcher, self.args[0])


def _raise_at_next_line(innermost: FrameType, code: int) -> None:
    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and frame.f_lineno not in spared[frame]:
            raise Stopped(code)
        return trace

    spared = {}
    frame: FrameType | None = innermost
    while frame is not None:
        spared[frame], frame.f_trace = _cleanup_lines(frame), trace
        frame = frame.f_back
    sys.settrace(lambda *_: None)


def _cleanup_lines(frame: FrameType) -> set[int]:
    """The `with` and `finally` around the frame's line. An exception there would cut them short."""
    lines: set[int] = set()
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
            if not isinstance(node, ast.With | ast.Try):
                continue
            end = (node.end_lineno or 0) + 1
            if frame.f_lineno not in range(node.lineno, end):
                continue
            if isinstance(node, ast.With):
                lines.update(range(node.lineno, node.body[0].lineno))
            elif node.finalbody:
                lines.update(range(node.finalbody[0].lineno, end))
    return lines
