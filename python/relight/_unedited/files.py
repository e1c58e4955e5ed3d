"""The files that a script holds open for writing, which are to have each row once."""

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import program
from .attributes import MOST_BYTES


class _Written:
    """Opened with "w" or "x", so a new attempt has emptied it and all of it is the script's."""

    ahead = 0  # The bytes at its end that are from steps which this attempt has yet to do again.

    def __init__(self, file: Any, path: Path) -> None:
        self._file, self._path = file, path
        # Other ranks often open the file too, and leave the writing to the first.
        self._unwritten_at = self._flush() if program.rank() else None

    def _flush(self) -> int | None:
        """Gives the place of the next write."""
        if self._file.closed:
            return None
        self._file.flush()
        return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)

    def _read(self) -> bytes | None:
        try:
            if (place := self._flush()) != self._unwritten_at and place is not None:
                self._unwritten_at = None
            return self._path.read_bytes() if self._path.stat().st_size <= MOST_BYTES else None
        except OSError:
            return None

    def contents(self) -> bytes | None:
        data = self._read()
        return data if self._unwritten_at is None else None

    def put(self, data: bytes, ahead: int) -> None:
        if self._flush() is not None:
            self._unwritten_at = None
            self._path.write_bytes(data)
            self._file.seek(0, os.SEEK_END)


class _Appended(_Written):
    """Others may write to it too, so only what the script repeats exactly is taken out."""

    _end: int | None = None  # Of the file, at the restore.

    def _replace_the_end(self, found: bytes, at: int, data: bytes = b"") -> bytes:
        os.ftruncate(self._file.fileno(), at)
        with self._path.open("ab") as file:
            file.write(data)
        return found[:at] + data

    def _without_repeats(self, found: bytes, end: int) -> bytes:
        if not self.ahead or self._file.closed:
            return found
        same = len(os.path.commonprefix([found[end - self.ahead : end], found[end:]]))
        # A kill may have cut the last row short.
        repeated = same if same == self.ahead else found[end : end + same].rfind(b"\n") + 1
        if repeated:
            found = self._replace_the_end(found, end, found[end + repeated :])
        self.ahead -= repeated
        return found

    def contents(self) -> bytes | None:
        if (found := super().contents()) is not None and self._end is not None:
            found = self._without_repeats(found, self._end)
            if len(found) != self._end:
                self.ahead = 0
        return found

    def put(self, data: bytes, ahead: int) -> None:
        if (found := self._read()) is None or self._file.closed:
            return
        self._unwritten_at, self.ahead, done = None, 0, len(data) - ahead
        # Before the first restore a header is written again, and before the second an epoch's start.
        again = data[: data.find(b"\n") + 1] if self._end is None else found[self._end :]
        if again and again in data and found.removeprefix(data).endswith(again):
            found = self._replace_the_end(found, len(found) - len(again))
        if found != data and data.startswith(found):  # As on a new machine.
            found = self._replace_the_end(found, len(found), data[len(found) :])
        if found.startswith(data):
            self.ahead = ahead  # The last attempt may have repeated more since its snapshot.
            found = self._without_repeats(found, len(data))
            self.ahead = len(found) - done
        self._end = len(found)


def _kept(file: Any) -> _Written | None:
    with contextlib.suppress(OSError, ValueError):
        kind = {"w": _Written, "x": _Written, "a": _Appended}.get(getattr(file, "mode", "")[:1])
        path = Path(os.readlink(f"/proc/self/fd/{file.fileno()}"))
        is_output = any(os.path.sameopenfile(file.fileno(), each) for each in (1, 2))
        if kind and path.is_file() and not is_output:
            return kind(file, path)
    return None


class Files:
    def __init__(self, files: Mapping[str, Any], is_for_digest: Callable[[], bool]) -> None:
        self._files = {place: kept for place, file in files.items() if (kept := _kept(file))}
        self._is_for_digest = is_for_digest  # Rows often have the time in them.

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for place, file in () if self._is_for_digest() else self._files.items():
            if (data := file.contents()) is not None:
                state[place] = [np.frombuffer(bytearray(data), np.uint8), file.ahead]
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for place in state.keys() & self._files.keys():
            data, ahead = state[place]
            self._files[place].put(data.tobytes(), ahead)
