"""What a fit writes down in its run directory, for the attempts that follow it.

A run that was killed before its first checkpoint has no state. Its seed then tells it from a new run.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any


class Notes:
    """For rank 0. A note that cannot be written costs no more than a spare file or folder."""

    def __init__(self, dir: str) -> None:
        self._path, self._seed = Path(dir, "lightning.jsonl"), os.environ.get("_RELIGHT_SEED")

    def read(self) -> list[dict[str, Any]]:
        notes = []
        with contextlib.suppress(OSError):
            for line in self._path.read_text().splitlines():
                with contextlib.suppress(ValueError):  # A kill may have cut it short.
                    notes.append(json.loads(line))
        return notes

    def add(self, **note: Any) -> None:
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"\n{json.dumps(note)}")

    def _has_this_seed(self) -> bool:
        seeds = [note["seed"] for note in self.read() if "seed" in note]
        return self._seed is not None and seeds[-1:] == [self._seed]

    def are_of_this_run(self, resumes: bool) -> bool:
        is_starting_over = any(self._path.parent.glob("checkpoints/step-*[0-9]"))
        return resumes or (self._has_this_seed() and not is_starting_over)

    def claim(self, resumes: bool) -> None:
        if not self.are_of_this_run(resumes):
            with contextlib.suppress(OSError):
                self._path.unlink()
        if not self._has_this_seed():
            self.add(seed=self._seed)
