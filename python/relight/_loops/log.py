"""A tracked log, as a text file."""

import ctypes
import io
import os
import threading

from .. import _abi


class Log(io.TextIOBase):
    """Writes UTF-8 and translates no newline. It needs no flush, and may outlive its run."""

    encoding = "utf-8"
    mode = "w"

    def __init__(self, run: ctypes.c_void_p, path: str | os.PathLike[str]) -> None:
        self._library, self._pointer = _abi.library(), ctypes.c_void_p()
        self.name = os.fspath(path)
        self._pid, self._lock = os.getpid(), threading.RLock()
        _abi.check(self._library.relight_log_open(run, os.fsencode(path), self._pointer))

    def writable(self) -> bool:
        return True

    def write(self, text: str, /) -> int:
        data = str.encode(text, self.encoding, "surrogateescape")
        if os.getpid() != self._pid:  # Nor may it wait for the lock.
            raise _abi.Error(f"a forked child cannot write to the log {self.name}")
        with self._lock:
            if not self._pointer:
                raise ValueError("I/O operation on closed file.")
            _abi.check(self._library.relight_log_write(self._pointer, data, len(data)))
        return len(text)

    def close(self) -> None:
        if self._pointer and self._pid == os.getpid():
            with self._lock:
                pointer, self._pointer = self._pointer, ctypes.c_void_p()
                self._library.relight_log_close(pointer)
        super().close()
