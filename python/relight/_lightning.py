"""Lightning's entry point. Every Trainer calls it, so it imports nothing unless it is wanted."""

import os
from typing import Any


def callbacks() -> list[Any]:
    if os.environ.get("RELIGHT_LIGHTNING") != "1":
        return []
    from .lightning import _for_an_unedited_script

    return [_for_an_unedited_script()]
