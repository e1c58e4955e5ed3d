"""What a forked worker began with. Looking at each module there would copy a page for each."""

import sys

from . import describe

files = ""  # With NUL between them.
last_module = ""


def note() -> None:
    global files, last_module
    spaces = map(describe.namespace, list(sys.modules.values()))
    files = "\0".join(str(space.get("__file__")) for space in spaces)
    last_module = next(reversed(sys.modules))
