"""The process that a launcher has started as a rank, while a fork does the rank's work.

It passes signals on to the fork, and ends as that does. If it is killed, so is the fork.
"""

from __future__ import annotations

import marshal
import os
import sys

from . import ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

MOST_BYTES = 1 << 18
_STARTED, _EXITED = 4, 6  # As in recovery/process/keeper.h.
_signal = sys.modules["_signal"]


def run(server: str) -> None:
    """Returns only if this process must be the rank itself."""
    import _socket
    import resource

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    mask = None
    try:
        # The listing and the socket have one each.
        if len(os.listdir("/proc/self/fd")) != 5 or connection.fileno() < 3:
            return
        request = {
            "rank": ranks.name(),
            "command": sys.orig_argv,
            "circumstances": ranks.circumstances(),
            "variables": {k: v for k, v in os.environb.items() if ranks.is_given_to_each(k)},
            "ignored_signals": ranks.ignored_signals(),
            "open_files": resource.getrlimit(resource.RLIMIT_NOFILE),
        }
        connection.connect("\0" + server)
        if not is_same_user(connection):
            return
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        standard = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, standard)
        connection.sendmsg([marshal.dumps(request)], [rights])
        if (answer := connection.recv(MOST_BYTES)) and not answer.startswith(b"-"):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            _follow(connection)
        os.write(2, answer[1:])
    except OSError:  # The server is gone, or on another machine.
        pass
    finally:
        connection.close()
        if mask is not None:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def is_same_user(connection: Any) -> bool:
    import _socket

    peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(peer[4:8], sys.byteorder) == os.geteuid()


def _follow(keeper: Any) -> NoReturn:
    """Whatever happens, this process must not run the script too."""
    status = _signal.SIGKILL
    try:
        while report := keeper.recv(8):
            kind, value = memoryview(report).cast("i")
            if kind == _STARTED:
                _pass_signals_to(value)
            elif kind == _EXITED:
                _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
                status = value
                if os.fork() == 0:  # The keeper would kill what the rank leaves behind.
                    keeper.recv(8)
                    os._exit(0)
                break
    finally:
        _end_with(status)


def _pass_signals_to(rank: int) -> None:
    def pass_on(number: int, _: object) -> None:
        for send in (os.killpg, os.kill):  # It may have no group of its own yet.
            try:
                return send(rank, number)
            except ProcessLookupError:
                pass

    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
        _signal.signal(number, pass_on)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())


def _end_with(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        if number != _signal.SIGKILL:
            _signal.signal(number, _signal.SIG_DFL)
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
    os._exit(os.waitstatus_to_exitcode(status) & 0xFF)
