"""The program that `call` starts: it becomes the supervisor, and then each of its workers."""

import contextlib
import ctypes
import os
import pickle
import signal
import sys
import traceback
from pathlib import Path

from .. import _abi
from .._abi import process
from .._launch.supervise import supervise
from . import identity, pickling

_PR_SET_PDEATHSIG = 1


def _stop_with_the_notebook() -> None:
    """A restarted kernel must not leave a run that holds the GPU and the directory."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != int(os.environ["_RELIGHT_CALLER"]):
        sys.exit(1)


def main() -> None:
    if not process.is_supervised():
        _stop_with_the_notebook()
    supervise()

    folder = Path(os.environ[pickling.FOLDER_VARIABLE])
    definitions: pickling.Definitions = []
    try:
        function, definitions, identity.called = pickling.read_call(folder / pickling.CALL)
        result = function()
        try:
            pickling.write_outcome(folder / pickling.RESULT, result, definitions)
        except (TypeError, pickle.PicklingError) as error:
            raise _abi.Error(f"the function's result cannot be sent back: {error}") from None
    except Exception as error:  # noqa: BLE001 - The notebook raises it again.
        process.probe(error)
        # Unlike the default hook before Python 3.13, this shows the lines of cells.
        traceback.print_exception(error)
        status = error.exit_code if isinstance(error, _abi.Error) else 1
        if not process.is_standby():
            with contextlib.suppress(Exception):
                pickling.write_outcome(folder / pickling.ERROR, (status, error), definitions)
        sys.exit(status)


if __name__ == "__main__":
    main()
