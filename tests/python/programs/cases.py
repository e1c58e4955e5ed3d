"""Stops and resumes runs within one process. `commands.run_tests_in` starts these tests."""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import relight


class Interrupted(Exception):
    pass


class Run(relight.Run):
    def __init__(self, dir: Path, **tracked: Any) -> None:
        relight._abi.library().relight_program_ended(1)  # Each stands for another command.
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
