"""Reads what recorder.py writes."""

import marshal
from collections import deque
from typing import BinaryIO

from .replay import Entry


class Record:
    """`writers` is the number of ranks on this machine, or 1 for the command's own process."""

    def __init__(self, path: str, writers: int) -> None:
        self._path, self._writers = path, writers
        self._position = 0
        self._pids: dict[str, int] = {}
        self._waiting: dict[str, deque[Entry]] = {}

    def ranks(self) -> set[str]:
        return set(self._pids)

    def next_import(self) -> list[Entry]:
        """Each writer's entry for it. Empty until all have written theirs."""
        with open(self._path, "rb") as file:
            file.seek(self._position)
            while len(self._waiting) < self._writers or not all(self._waiting.values()):
                if (item := _next_item(file)) is None:
                    return []
                if self._position > 0 and not item.startswith(b"a"):  # Or it is a command.
                    self._take(marshal.loads(item))
                self._position = file.tell()
        return [self._waiting[rank].popleft() for rank in sorted(self._waiting)]

    def _take(self, entry: Entry) -> None:
        # The launcher may have started that rank a second time.
        if self._pids.setdefault(entry["rank"], entry["pid"]) == entry["pid"]:
            self._waiting.setdefault(entry["rank"], deque()).append(entry)


def _next_item(file: BinaryIO) -> bytes | None:
    """None if it is not whole yet."""
    length = file.read(8)
    size = int.from_bytes(length, "little")
    item = file.read(size)
    return item if len(length) == 8 and len(item) == size else None
