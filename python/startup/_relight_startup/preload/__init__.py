"""A restart without the imports.

The first worker records its imports of installed modules. The preloader is the same command, held
here before the program's first line. It repeats those imports, and checks that each comes out as it
did. A restarted worker is a fork of it, in which the interpreter's start simply goes on.
"""

import os


def run() -> None:
    """Returns only in a process that is to run the program."""
    if path := os.environ.pop("_RELIGHT_RECORD", None):
        from . import recorder

        recorder.start(path)
    elif "_RELIGHT_PRELOAD" in os.environ:
        from . import preloader

        try:
            preloader.serve(*os.environ.pop("_RELIGHT_PRELOAD").split(" ", 2))
        except BaseException:  # noqa: BLE001 - The supervisor starts a plain process instead.
            os._exit(1)
