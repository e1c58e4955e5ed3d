"""A run's HTML report, for a notebook."""

import html
import os
import subprocess

from .. import _abi


class Report:
    """A notebook shows it inline. `str` gives the page."""

    def __init__(self, page: str) -> None:
        self._page = page

    def __str__(self) -> str:
        return self._page

    def _repr_html_(self) -> str:
        # In a frame, its style and the notebook's leave each other alone.
        style = "width:100%;height:720px;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'


def report(dir: str | os.PathLike[str]) -> Report:
    """The page that `relight report` writes. The run may be live."""
    command = [_abi.command(), "report", "-o", "-", "--", dir]
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode != 0:
        raise _abi.Error(done.stderr.strip().removeprefix("relight: "), done.returncode)
    return Report(done.stdout)
