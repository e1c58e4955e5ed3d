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
import os
import select
import socket
import time
from collections.abc import Iterator
from typing import NoReturn

from . import fork, preloaded, temporaries
from .rank_replay import RankReplay
from .rank_server import RankServer
from .record import Record
from .replay import Replay

# An unprivileged process cannot take a nice value back, and its forks would train with it. So it
# gives way by itself: it pauses this many times as long as it had to wait for a processor.
_PAUSE_FACTOR = 4
_LONGEST_PAUSE = 0.25
_SHORTEST_WAIT = 0.01


def serve(descriptor: str, limit: str, kind: str, path: str) -> None:
    """Returns only in a forked worker or rank."""
    server = None
    if kind == "ranks":
        # A launcher passes on none of the descriptors that the user's shell opened.
        os.closerange(3, int(descriptor))
        os.closerange(int(descriptor) + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        server = RankServer()
    record = Record(path, int(os.environ["LOCAL_WORLD_SIZE"]) if server else 1)
    with socket.socket(fileno=int(descriptor)) as supervisor:
        supervisor.setblocking(True)
        supervisor.set_inheritable(False)
        own = fork.replace_settings({"comm": "relight-preload", "oom_score_adj": "1000"})
        atexit.register(gc.unfreeze)  # Or the files that a script leaves open are not flushed.
        with _in_the_background(), temporaries.noted(lambda p: supervisor.send(os.fsencode(p))):
            _Importer(supervisor).follow(record, int(limit), of_ranks=bool(server))
        bring_back_temporaries = temporaries.copy()
        preloaded.note()
        gc.freeze()
        supervisor.send(b"ready")
        keeper = fork.serve(supervisor, own)
    bring_back_temporaries()
    if server:
        server.serve(keeper, record.ranks())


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

    def follow(self, record: Record, limit: int, of_ranks: bool) -> None:
        """Until a restart is due, since a script's later imports are still to be recorded."""
        replay = (RankReplay if of_ranks else Replay)(self._give_up, self._give_way)
        is_due = False
        while True:
            if self._kept < limit and (entries := record.next_import()):
                self._name = entries[0]["name"]
                replay.repeat(entries)
                self._kept += 1
            else:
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
