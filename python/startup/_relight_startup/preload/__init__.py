"""A restart without the imports.

The first worker records its imports of installed modules. The preloader is the same command, held
here before the program's first line. It repeats those imports, and checks that each comes out as it
did. A restarted worker is a fork of it, in which the interpreter's start simply goes on.

A launcher's ranks have a record and a preloader of their own: see rank_server.py.
"""

import os

from . import ranks


def run() -> None:
    """Returns only in a process that is to run the program."""
    if "_RELIGHT_PRELOAD" in os.environ:
        from . import preloader

        try:
            preloader.serve(*os.environ.pop("_RELIGHT_PRELOAD").split(" ", 3))
        except BaseException:  # noqa: BLE001 - The supervisor starts a plain process instead.
            os._exit(1)
        return
    if path := os.environ.pop("_RELIGHT_RECORD", None):
        from . import recorder

        if recorder.start(path):
            return
    if ranks.is_launched():
        place = os.environ.pop(ranks.VARIABLE, "")  # Its own children are no ranks.
        if place.startswith("/"):
            from . import recorder

            recorder.start_in_rank(place)
        elif place:
            from . import stand_in

            stand_in.run(place)
