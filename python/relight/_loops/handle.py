"""The library's run."""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import _abi
from .._launch import imports
from . import program, stop


def _training_stream() -> int:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    stream: int = cuda.current_stream().cuda_stream if cuda and cuda.is_initialized() else 0
    if not stream and "jax" in sys.modules:
        from .._frameworks.jax.streams import training_stream

        return training_stream()
    return stream


class Handle:
    """Open until `close`, and null afterwards. Its hooks' exceptions pass through the library.

    For one thread at a time.
    """

    def __init__(self, given: _abi.RunOptions) -> None:
        self.pointer, self.library = ctypes.c_void_p(), _abi.library()
        self._hooks: list[Any] = []
        self._failure: BaseException | None = None
        self._last_step = 0
        given.stream = _training_stream()
        text, arguments = program.identify()
        given.program, given.argument_count = text.encode(), len(arguments)
        given.arguments = (ctypes.c_char_p * len(arguments))(*map(os.fsencode, arguments))
        _abi.check(self.library.relight_run_open(given, self.pointer))
        self.library.relight_return_stop(self.pointer)
        imports.note_modules()

    def close(self) -> None:
        self._last_step = self.step
        self.library.relight_run_close(self.pointer)
        self.pointer.value = None

    @property
    def step(self) -> int:
        return int(self.library.relight_step(self.pointer)) if self.pointer else self._last_step

    def saved_ranks(self) -> int:
        """How many wrote the restored state."""
        rank, ranks, saved = ctypes.c_int32(), ctypes.c_int32(), ctypes.c_int32()
        _abi.check(self.library.relight_ranks(self.pointer, rank, ranks, saved))
        return saved.value

    def allows_changes(self) -> bool:
        return bool(self.library.relight_allows_changes(self.pointer))

    def add_hook(self, install: Callable[..., int], function: Callable[[int], None]) -> None:
        def call(_: object, step: int) -> int:
            try:
                function(step)
            except BaseException as error:  # noqa: BLE001 - `fail` raises it again.
                self._failure = error
                return 1
            return 0

        self._hooks.append(_abi.HookFn(call))
        _abi.check(install(self.pointer, self._hooks[-1], None))

    def fail(self, code: int) -> None:
        """Raises what a call that gave `code` stands for."""
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        if code in (_abi.STOPPED, _abi.INTERRUPTED):
            raise stop.exception(code)
        if not self.pointer:
            raise _abi.Error("this run is closed. Use it within its `with` statement.")
        _abi.check(code)
