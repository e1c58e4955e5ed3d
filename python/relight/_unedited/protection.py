"""Decides whether a training is protected."""

import contextlib
import fcntl
import itertools
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .. import _abi
from .._abi import process
from .._loops import run as runs
from . import naming, program
from .plan import Plan, State
from .program import Program
from .run import LenientRun

_SEARCHES = ("optuna", "ray", "hyperopt", "skopt", "sigopt", "wandb")


def is_wanted() -> bool:
    """Not within another training, and not where the script sees to its own runs."""
    own_runs = runs.kinds_opened - {LenientRun}
    is_on = "_RELIGHT_RUNS" in os.environ and process.is_supervised()
    return is_on and not (own_runs or Program.is_training or Program.is_unprotected)


def _gathered(value: Any) -> list[Any]:
    values = [value] * program.ranks()
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def _callers() -> Iterator[str]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_globals.get("__name__", "").partition(".")[0]


def _obstacle_here(ranks: int) -> str | None:
    """In how this process was started, whichever its framework."""
    if search := next((name for name in _callers() if name in _SEARCHES), None):
        return f"after a restart, {search} would go on with other trials."
    is_a_child = (pool := sys.modules.get("multiprocessing")) and pool.parent_process()
    if threading.current_thread() is not threading.main_thread() or (is_a_child and ranks == 1):
        return "it runs in a thread or a pool, where trainings have no fixed order."
    if Program.has_failed:
        return "an exception has ended the one before it, which a restart might not repeat."
    if (seeded := os.environ.get("_RELIGHT_SEEDS_SCRIPTS")) is None:
        return "no rank can be restarted alone. Put `relight run --` before the launcher."
    if seeded == "1" and program.seeds().of_the_run is None:
        return "its process cannot reach the supervisor, as on another machine or in a container."
    return None


def _take_turn(stack: contextlib.ExitStack) -> None:
    roll = stack.enter_context(open(os.environ["_RELIGHT_ROLL"], "rb"))  # noqa: SIM115
    try:
        fcntl.flock(roll, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _abi.Error("another process of this command trains at the same time.") from None
    stack.callback(fcntl.flock, roll, fcntl.LOCK_UN)  # A loader's workers hold the file too.


def _find_run(
    stack: contextlib.ExitStack, training: str, machines: int
) -> tuple[str, str, str, bool] | Exception:
    """The run's digest, the directory that it names and that it gets, and whether it resumes."""
    try:
        digest = naming.of_run(training)
        dir = naming.directory(digest)
        program.connect()
        _take_turn(stack)
        if machines > 1 and "_RELIGHT_HAS_DIR" not in os.environ and not program.insists():
            raise _abi.Error("a job of several machines needs --dir, on storage that all share.")
    except (OSError, _abi.Error) as error:
        return error
    try:
        place, _, resumes = process.preview(_abi.RunOptions(dir, {"unedited": digest}))
        return digest, dir, place, resumes
    except _abi.Error as error:
        if error.exit_code in (_abi.BAD_CHECKPOINT, _abi.ENVIRONMENT):
            raise  # The run may have work there, which this command must not pass over.
        return error


def decide(
    stack: contextlib.ExitStack,
    obstacle: object,
    ranks: int,
    model: torch.nn.Module,
    settings: Mapping[str, Any],
    state: State,
) -> Plan | None:
    """Alike on all `ranks` of the trainer. `stack` closes when the training is over.

    `state` gives the model, and the objects from which the script's own state can be reached.
    """
    stack.callback(setattr, Program, "is_training", False)
    Program.is_training = True
    if ranks != program.ranks():
        program.go_unprotected(
            obstacle or "its trainer does not span the ranks of torch.distributed."
        )
        return None
    obstacle = obstacle or _obstacle_here(ranks)
    reports = _gathered((obstacle and str(obstacle), os.uname().nodename))
    if obstacle := next((why for why, _ in reports if why), None):
        program.go_unprotected(obstacle)
        return None

    training = naming.of_training(model, {**settings, "ranks": ranks})
    machines = len({host for _, host in reports})
    found = _find_run(stack, training, machines) if program.rank() == 0 else None
    found, training = _gathered((found, training))[0]
    if isinstance(found, Exception):
        program.go_unprotected(found)
        return None
    program.connect()
    digest, dir, place, resumes = found
    return Plan(digest, dir, place, resumes, training, state)


def by_class(objects: list[Any]) -> dict[str, Any]:
    """Under names that do not depend on which others there are."""
    named: dict[str, Any] = {}
    for each in objects:
        names = (f"{type(each).__name__}{number or ''}" for number in itertools.count())
        named[next(name for name in names if name not in named)] = each
    return named
