"""Forks the ranks of one attempt. It is itself a fork of their preloader, below a keeper.

The launcher starts each rank as ever. Before the script's first line, that process connects here,
and stays behind as the rank's stand-in (stand_in.py). Its one packet is a marshalled request, with
its standard descriptors. The answer is why it must go on by itself, or the rank's keeper's reports.
"""

import marshal
import os
import resource
import signal
import socket
import sys
from collections.abc import Collection, Mapping
from typing import Any

from . import fork, ranks, stand_in


class RankServer:
    """To be made before the imports."""

    def __init__(self) -> None:
        self._circumstances = ranks.circumstances()
        self._ignored_signals = ranks.ignored_signals()

    def serve(self, keeper: bytes, recorded: Collection[str]) -> None:
        """Returns only in a rank. The listening socket is standard input."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        own = fork.replace_settings({"comm": "relight-ranks"})
        listener = socket.socket(fileno=0)
        listener.setblocking(True)
        told = False
        while True:
            with listener.accept()[0] as connection:
                if not stand_in.is_same_user(connection):
                    continue
                connection.setblocking(True)
                packet, descriptors, _, _ = socket.recv_fds(connection, stand_in.MOST_BYTES, 3)
                if not packet:
                    continue
                request = marshal.loads(packet)
                if difference := self._difference(request, recorded):
                    why = f"a rank does its own imports: its {difference} is not the preloader's"
                    connection.send(b"-" if told else b"-relight: %s\n" % os.fsencode(why))
                    told = True
                elif fork.quietly() == 0:
                    connection.set_inheritable(True)
                    fork.below_keeper(keeper, connection.detach())
                    break
            for descriptor in descriptors:
                os.close(descriptor)

        listener.detach()
        os.setsid()
        fork.replace_settings(own)
        resource.setrlimit(resource.RLIMIT_NOFILE, request["open_files"])
        unset = dict.fromkeys(filter(ranks.is_given_to_each, os.environb))
        further = request["command"][len(sys.orig_argv) :]
        fork.renew(dict(enumerate(descriptors)), unset | request["variables"], further)
        self._ignore_only(request["ignored_signals"])
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _ignore_only(self, ignored: set[int]) -> None:
        """Under nohup, torchrun's ranks do not ignore what the command does."""
        for number in ignored ^ self._ignored_signals:
            default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            if signal.getsignal(number) in (signal.SIG_IGN, default):  # Or an import has set it.
                signal.signal(number, signal.SIG_IGN if number in ignored else default)

    def _difference(self, request: Mapping[str, Any], recorded: Collection[str]) -> str | None:
        if request["rank"] not in recorded:
            return "number"
        if request["command"][: len(sys.orig_argv)] != sys.orig_argv:
            return "command"
        ours, theirs = self._circumstances, request["circumstances"]
        return next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None)
