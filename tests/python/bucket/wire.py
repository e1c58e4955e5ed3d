"""The way to the S3 server, on which a test can stall, cut, refuse or damage a request."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

# Gets the bytes that are about to be sent, and how many went before.
Trigger = Callable[[bytes, int], bool]


def after(count: int) -> Trigger:
    return lambda piece, sent: sent > count and len(piece) > 10_000


def at_manifest(piece: bytes, _: int) -> bool:
    return piece.startswith(b"PUT ") and b"manifest.pb" in piece.partition(b"\r\n")[0]


def at_copy(piece: bytes, _: int) -> bool:
    line = piece.partition(b"\r\n")[0]
    return line.startswith(b"PUT ") and b"/set-aside/" in line and b"/checkpoints/" in line


def at_read(piece: bytes, _: int) -> bool:
    return piece.startswith(b"GET ") and b"x-id=GetObject" in piece.partition(b"\r\n")[0]


class Wire:
    def __init__(self) -> None:
        self._server = urlsplit(os.environ["AWS_ENDPOINT_URL"])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._cut = threading.Event()
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def mend(self) -> None:
        self._cut.set()
        self._cut = threading.Event()
        self._stalls: Trigger | None = None
        self._damages: Trigger | None = None
        self._refuses: Trigger | None = None
        self._sent = 0
        self.fired = False

    def stall(self, trigger: Trigger) -> None:
        """From then on nothing arrives."""
        self.mend()
        self._stalls = trigger

    def damage(self, trigger: Trigger) -> None:
        self.mend()
        self._damages = trigger

    def refuse(self, trigger: Trigger) -> None:
        self.mend()
        self._refuses = trigger

    def cut(self) -> None:
        """Drops what is stalled, and each new connection."""
        self._cut.set()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            server = socket.create_connection((self._server.hostname, self._server.port))
            for ends in ((client, server, True), (server, client, False)):
                threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source: socket.socket, target: socket.socket, is_request: bool) -> None:
        cut = self._cut
        with contextlib.suppress(OSError):
            while (piece := source.recv(1 << 18)) and not cut.is_set():
                if is_request and self._stalls and (self.fired or self._stalls(piece, self._sent)):
                    self.fired = True
                    cut.wait()
                    break
                if is_request and self._refuses and self._refuses(piece, self._sent):
                    self.fired = True
                    source.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                    continue
                if is_request and self._damages and self._damages(piece, self._sent):
                    self.fired = True
                    piece = piece[:-1] + bytes([piece[-1] ^ 1])
                self._sent += len(piece) * is_request
                target.sendall(piece)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()
