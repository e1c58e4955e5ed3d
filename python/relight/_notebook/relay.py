"""Runs a command on a terminal of its own, with its output live in the cell."""

import codecs
import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Iterator

from .screen import Screen

_ROWS, _COLUMNS = 40, 100
_QUIET_SECONDS = 0.02  # A pause this long ends a redraw.
_LONGEST_BURST_SECONDS = 0.5


def relay(command: list[str], environment: dict[str, str]) -> tuple[int, bool]:
    """Gives the command's exit status, and whether the stop button was pressed."""
    # Most progress bars draw only on a terminal.
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0), open(theirs, "wb", buffering=0) as terminal:
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", _ROWS, _COLUMNS, 0, 0))
        # In its own session it gets each press once, from us: a second would skip the save.
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
        )
        try:
            with _passing_interrupts_to(process) as interrupted:
                terminal.close()
                _show(ours)
                return process.wait(), interrupted.is_set()
        except BaseException:
            process.terminate()
            while _read_burst(ours):
                pass
            process.wait()
            raise


@contextlib.contextmanager
def _passing_interrupts_to(process: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def pass_on(*_: object) -> None:
        interrupted.set()
        process.send_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, pass_on)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)


def _show(terminal: int) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    screen = Screen()
    while burst := _read_burst(terminal):
        print(screen.feed(decoder.decode(burst)), end="", flush=True)
    print(screen.close(), end="", flush=True)


def _read_burst(terminal: int) -> bytes:
    """Waits for output and reads up to its next pause. Empty once every writer is gone."""
    readable = select.poll()
    readable.register(terminal, select.POLLIN)
    while not readable.poll(200):
        pass  # A signal that another thread took is handled only between two waits.
    burst = bytearray()
    deadline = time.monotonic() + _LONGEST_BURST_SECONDS
    with contextlib.suppress(OSError):  # A terminal's end reads as EIO.
        while part := os.read(terminal, 1 << 16):
            burst += part
            if time.monotonic() > deadline or not readable.poll(_QUIET_SECONDS * 1000):
                break
    return bytes(burst)
