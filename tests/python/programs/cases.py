"""Runs many cases in one process, which imports their framework only once."""

import contextlib
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import relight


class Interrupted(Exception):
    pass


class Run(relight.Run):
    def __init__(self, dir: Path, **tracked: Any) -> None:
        super().__init__(dir, options={"checkpoint-every": 1, "keep-every": 1}, **tracked)
        self._checkpoints = dir / "checkpoints"

    def interrupt_at(self, stop: int | None) -> None:
        """Leaves the run unfinished, once this step's checkpoint has come down from the GPU."""
        deadline = time.monotonic() + 30
        while self.step == stop:
            if (self._checkpoints / f"step-{stop:09}").is_dir():
                raise Interrupted
            assert time.monotonic() < deadline, f"no checkpoint of step {stop} came"
            time.sleep(0.002)


def steps(run: Run, total: int, stop: int | None) -> Iterator[int]:
    for step in run.steps(total):
        run.interrupt_at(stop)
        yield step


def interrupt(trainer: Callable[..., Any], dir: Path, stop: int) -> None:
    with contextlib.suppress(Interrupted):
        trainer(dir, stop)
        raise AssertionError(f"the trainer did not reach step {stop}")


def both_ways(trainer: Callable[..., Any], dir: Path, stop: int = 2) -> tuple[Any, Any]:
    """The results of an undisturbed run and of a resumed one."""
    expected = trainer(dir / "undisturbed", None)
    interrupt(trainer, dir / "resumed", stop)
    return expected, trainer(dir / "resumed", None)


@contextlib.contextmanager
def refused(words: str, exit_code: int = 64) -> Iterator[None]:
    try:
        yield
    except relight.Error as error:
        assert words in str(error) and error.exit_code == exit_code, (error, error.exit_code)
    else:
        raise AssertionError(f"nothing was refused with '{words}'")


def main(names: dict[str, Any]) -> None:
    """Writes each case's traceback, or "", to outcomes.json in the folder that is given."""
    folder, outcomes = Path(sys.argv[1]), {}
    for name, case in list(names.items()):
        if name.startswith("case_"):
            try:
                case(folder / name)
                outcomes[name] = ""
            except Exception:  # noqa: BLE001
                outcomes[name] = traceback.format_exc()
                print(outcomes[name])
            (folder / "outcomes.json").write_text(json.dumps(outcomes))
