"""Runs many cases in one process, which imports their framework only once."""

import contextlib
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import relight


class Interrupted(Exception):
    pass


def steps(run: relight.Run, total: int, stop: int | None) -> Iterator[int]:
    """Leaves the run unfinished, with a checkpoint of step `stop`."""
    for step in run.steps(total):
        if step == stop:
            raise Interrupted
        yield step


def open_run(dir: Path, **tracked: Any) -> relight.Run:
    return relight.Run(dir, options={"checkpoint-every": 1, "keep-every": 1}, **tracked)


def interrupt(trainer: Callable[..., Any], dir: Path, stop: int) -> None:
    with contextlib.suppress(Interrupted):
        trainer(dir, stop)
        raise AssertionError(f"the trainer did not reach step {stop}")
    assert (dir / f"checkpoints/step-{stop:09}").is_dir()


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
