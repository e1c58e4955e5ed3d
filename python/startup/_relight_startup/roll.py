"""The list in which the Python processes of one attempt sign in. The supervisor reads it too."""

import os

VARIABLE = "_RELIGHT_ROLL"


def sign(entry: str) -> int:
    """Gives how often the same has been entered before, or -1 if the list is out of reach."""
    line = b"\n%s\0" % os.fsencode(entry)
    try:
        path = os.environ[VARIABLE]
        if not os.readlink(path).startswith("/memfd:relight-roll"):
            return -1  # The variable has travelled to another machine or container.
        roll = os.open(path, os.O_RDWR | os.O_APPEND)
    except (KeyError, OSError):
        return -1
    try:
        os.write(roll, line)
        return os.pread(roll, os.lseek(roll, 0, os.SEEK_CUR), 0).count(line) - 1
    finally:
        os.close(roll)
