"""This process as one of an unedited script's."""

import ctypes
import os
import sys
from typing import Any

import torch

from .. import _abi
from .._abi import process
from .._launch import imports


class Program:
    """What this process has decided so far."""

    is_connected = False
    is_unprotected = False
    is_training = False
    has_failed = False  # An exception has ended a protected training.


def insists() -> bool:
    return os.environ.get("RELIGHT_LIGHTNING") == "1"


def go_unprotected(reason: object, is_late: bool = False) -> None:
    why = " ".join(str(reason).split())
    if not isinstance(reason, str | _abi.Error):
        why = f"{type(reason).__name__}: {why}"
    Program.is_unprotected = True
    if Program.is_connected:
        _abi.library().relight_go_unprotected()
    if insists():
        process.prepare()
        _abi.library().relight_refuse(_abi.ENVIRONMENT, why.encode(errors="replace"))
        raise _abi.Error(why, _abi.ENVIRONMENT)
    if is_late or rank() == 0:
        process.say(f"this training is {'no longer' if is_late else 'not'} protected: {why}")


def ranks() -> int:
    ready = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if ready else 1


def rank() -> int:
    return torch.distributed.get_rank() if ranks() > 1 else 0


def seeds() -> Any:
    return sys.modules["_relight_startup.seeds"]


def connect() -> None:
    if not Program.is_connected:
        _abi.check(_abi.library().relight_supervise(1, (ctypes.c_char_p * 1)(b"python")))
        Program.is_connected = True
        imports.note_modules()
