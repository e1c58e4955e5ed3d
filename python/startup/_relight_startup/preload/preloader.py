"""The preloader's life: it follows the record until a restart is due, and then serves forks.

Its socket to the supervisor carries these packets:

    from it   "COUNT REASON"   Only the first COUNT imports can be kept. It exits.
    from it   "/PATH"          An import makes this temporary file or folder.
    to it     "hurry"          A restart waits.
    from it   "ready"
    to it     A request, as in fork.py
"""

import atexit
import contextlib
import gc
import marshal
import os
import select
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NoReturn

from . import fork, preloaded, temporaries
from .replay import Entry, Replay

# An unprivileged process cannot take a nice value back, and its forks would train with it. So it
# gives way by itself: it pauses this many times as long as it had to wait for a processor.
_PAUSE_FACTOR = 4
_LONGEST_PAUSE = 0.25
_SHORTEST_WAIT = 0.01


def serve(descriptor: str, limit: str, record: str) -> None:
    """Returns only in a forked worker."""
    with socket.socket(fileno=int(descriptor)) as supervisor:
        supervisor.setblocking(True)
        supervisor.set_inheritable(False)
        own = fork.replace_settings({"comm": "relight-preload", "oom_score_adj": "1000"})
        atexit.register(gc.unfreeze)  # Or the files that a script leaves open are not flushed.
        with _in_the_background(), temporaries.noted(lambda p: supervisor.send(os.fsencode(p))):
            _Importer(supervisor).follow(Path(record), int(limit))
        bring_back_temporaries = temporaries.copy()
        preloaded.note()
        gc.freeze()
        supervisor.send(b"ready")
        fork.serve(supervisor, own)
    bring_back_temporaries()


@contextlib.contextmanager
def _in_the_background() -> Iterator[None]:
    policy = os.sched_getscheduler(0)
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    yield
    if os.sched_getscheduler(0) != policy:
        os.sched_setscheduler(0, policy, os.sched_param(0))


class _Importer:
    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self._kept, self._name = 0, ""
        self._idle_time = _idle_time()

    def follow(self, path: Path, limit: int) -> None:
        """Until a restart is due, since a script's later imports are still to be recorded."""
        replay = Replay(self._give_up, self._give_way)
        position, is_due = 0, False
        while True:
            with path.open("rb") as record:
                record.seek(position)
                item = _next_item(record) if self._kept < limit else None
                is_command, position = position == 0, record.tell() if item else position
            if item and not is_command:
                entry: Entry = marshal.loads(item)
                self._name = entry["name"]
                replay.repeat(entry)
                self._kept += 1
            elif not item:
                if is_due:
                    break
                gc.collect()  # While no restart waits.
                gc.freeze()  # Or a worker's first collection would copy every page.
                is_due = self._wait(1)
        self._supervisor.recv(64)

    def _give_up(self, reason: str) -> NoReturn:
        self._supervisor.send(os.fsencode(f"{self._kept} {self._name}: {reason}"))
        os._exit(0)  # The importing module would catch an exception.

    def _give_way(self) -> None:
        waited = _idle_time() - self._idle_time
        if waited > _SHORTEST_WAIT:
            self._wait(min(_PAUSE_FACTOR * waited, _LONGEST_PAUSE))

    def _wait(self, seconds: float) -> bool:
        """Says whether a restart is due, which ends every wait."""
        poll = select.poll()
        poll.register(self._supervisor, select.POLLIN)
        is_due = bool(poll.poll(1000 * seconds))
        self._idle_time = _idle_time()
        return is_due


def _idle_time() -> float:
    return time.monotonic() - time.thread_time()


def _next_item(record: BinaryIO) -> bytes | None:
    """None if it is not whole yet."""
    length = record.read(8)
    size = int.from_bytes(length, "little")
    item = record.read(size)
    return item if len(length) == 8 and len(item) == size else None
