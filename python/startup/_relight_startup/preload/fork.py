"""Makes a keeper and its worker out of the preloader, as recovery/process/keeper.cc starts them.

A request is words that each end with NUL and begin with their kind: `k` the keeper's program, `d`
the number for the next descriptor, `e` NAME=VALUE or a NAME to unset, `a` a further argument. With
it come the keeper's socket and those descriptors.
"""

import contextlib
import ctypes
import io
import os
import signal
import socket
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from . import generators
from .replay import change_environment, pid_globals

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl
_FIRST_PATH = sys.path[:]


def replace_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Of those in /proc/self that the system lets it. Gives the old values."""
    old = {}
    for name, value in settings.items():
        with contextlib.suppress(OSError):
            old[name] = Path("/proc/self", name).read_text().rstrip("\n")
            Path("/proc/self", name).write_text(value)
    return old


def serve(supervisor: socket.socket, settings: Mapping[str, str]) -> bytes:
    """Returns only in a worker, which has `settings` back. Gives the keeper's program."""
    sys.stdout.flush()
    sys.stderr.flush()
    while True:
        request, descriptors, _, _ = socket.recv_fds(supervisor, 1 << 18, 253)
        if not request:
            os._exit(0)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)  # The last keeper.
        if quietly() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)

    words: dict[bytes, list[bytes]] = {kind: [] for kind in (b"k", b"d", b"e", b"a")}
    for word in request.split(b"\0")[:-1]:
        words[word[:1]].append(word[1:])
    replace_settings(settings)
    below_keeper(words[b"k"][0], descriptors[0])
    variables = (word.partition(b"=") for word in words[b"e"])
    renew(
        dict(zip(map(int, words[b"d"]), descriptors[1:], strict=True)),
        {name: value if is_set else None for name, is_set, value in variables},
        list(map(os.fsdecode, words[b"a"])),
    )
    return words[b"k"][0]


def renew(
    descriptors: Mapping[int, int], variables: Mapping[bytes, bytes | None], further: list[str]
) -> None:
    """Gives a fork what a new process would have of its own."""
    _take_descriptors(descriptors)
    change_environment(variables)
    for arguments in (sys.argv, sys.orig_argv):
        arguments += further
    for entry in sys.path_importer_cache.keys() - _FIRST_PATH:
        del sys.path_importer_cache[entry]
    for module, name in pid_globals:
        setattr(sys.modules[module], name, os.getpid())
    generators.seed_anew()


def quietly() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of jemalloc's thread.
        return os.fork()


def below_keeper(program: bytes, keepers_socket: int) -> None:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    keeper = os.getpid()
    if worker := quietly():
        _become_keeper(program, keepers_socket, worker)
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != keeper:
        os._exit(1)
    os.close(keepers_socket)
    signal.signal(signal.SIGCHLD, on_child)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _become_keeper(program: bytes, keepers_socket: int, worker: int) -> NoReturn:
    os.setsid()
    os.execv(program, ["tree-keeper", "adopt", str(keepers_socket), str(worker)])


def _take_descriptors(sources: Mapping[int, int]) -> None:
    """Modules may hold sys.stdout and sys.stderr, so those objects stay."""
    for target, source in sources.items():
        os.dup2(source, target)
        os.close(source)
    old = sys.stdin  # It remembers what kind of file it had, and where.
    raw = io.FileIO(0, closefd=False)
    raw.name = old.name
    new = io.TextIOWrapper(io.BufferedReader(raw), old.encoding, old.errors, "\n", raw.isatty())
    vars(new).update(vars(old))
    vars(sys).update(stdin=new, __stdin__=new)
