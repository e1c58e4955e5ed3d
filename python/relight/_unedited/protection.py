"""Decides whether a training is protected, and opens its run."""

import contextlib
import ctypes
import fcntl
import itertools
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from .. import _abi
from .._abi import process
from .._launch import imports, seeding
from .._loops import run as runs
from .._loops.run import Run
from . import naming
from .attributes import Attributes
from .run import LenientRun

_SEARCHES = ("optuna", "ray", "hyperopt", "skopt", "sigopt", "wandb")


class _Program:
    """What this process has decided so far."""

    digest = ""
    is_connected = False
    is_unprotected = False
    is_training = False
    has_failed = False  # An exception has ended a protected training.
    is_between_trainings = False


def is_wanted() -> bool:
    """Not within another training, and not where the script sees to its own runs."""
    own_runs = runs.kinds_opened - {LenientRun}
    is_on = "_RELIGHT_RUNS" in os.environ and process.is_supervised()
    return is_on and not (own_runs or _Program.is_training or _Program.is_unprotected)


def has_failed() -> bool:
    return _Program.has_failed


def go_unprotected(reason: object, is_late: bool = False) -> None:
    why = " ".join(str(reason).split())
    if not isinstance(reason, str | _abi.Error):
        why = f"{type(reason).__name__}: {why}"
    _Program.is_unprotected = True
    if _Program.is_connected:
        _abi.library().relight_go_unprotected()
    if os.environ.get("RELIGHT_LIGHTNING") == "1":
        process.prepare()
        _abi.library().relight_refuse(_abi.ENVIRONMENT, why.encode(errors="replace"))
        raise _abi.Error(why, _abi.ENVIRONMENT)
    if is_late or _rank() == 0:
        process.say(f"this training is {'no longer' if is_late else 'not'} protected: {why}")


def _ranks() -> int:
    ready = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if ready else 1


def _rank() -> int:
    return torch.distributed.get_rank() if _ranks() > 1 else 0


def _gathered(value: Any) -> list[Any]:
    values = [value] * _ranks()
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def _callers() -> Iterator[str]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_globals.get("__name__", "").partition(".")[0]


def _seeds() -> Any:
    return sys.modules["_relight_startup.seeds"]


def _obstacle_here(ranks: int) -> str | None:
    """In how this process was started, whichever its framework."""
    if search := next((name for name in _callers() if name in _SEARCHES), None):
        return f"after a restart, {search} would go on with other trials."
    is_a_child = (pool := sys.modules.get("multiprocessing")) and pool.parent_process()
    if threading.current_thread() is not threading.main_thread() or (is_a_child and ranks == 1):
        return "it runs in a thread or a pool, where trainings have no fixed order."
    if _Program.digest:
        return "it is not the program's first."
    if _Program.has_failed:
        return "an exception has ended the one before it, which a restart might not repeat."
    if (seeded := os.environ.get("_RELIGHT_SEEDS_SCRIPTS")) is None:
        return "no rank can be restarted alone. Put `relight run --` before the launcher."
    if seeded == "1" and _seeds().of_the_run is None:
        return "its process cannot reach the supervisor, as on another machine or in a container."
    return None


class Plan:
    """Takes the place of a callback's own."""

    def __init__(self, dir: str, place: str, resumes: bool, training: str, state: "_State") -> None:
        self.dir, self._place, self.resumes = dir, place, resumes
        self._training, self._state = training, state
        self._options: dict[str, object] = {"unedited": _Program.digest}

    def preview(self) -> tuple[str, bool]:
        return self._place, self.resumes

    def claim(self) -> bool:
        return True

    is_free = claim

    @contextlib.contextmanager
    def open(self) -> Iterator[Run]:
        def on_obstacle(error: Exception) -> None:
            go_unprotected(error, is_late=run.step > 0)

        # A launch that was not seeded then starts again.
        launched = _seeds().of_the_run
        seeding.adopt(int(os.environ["_RELIGHT_SEED"]) ^ 1 if launched is None else launched)
        run = LenientRun(self.dir, self._options, self.resumes, on_obstacle, self._track)
        if _Program.is_between_trainings:
            _abi.library().relight_resume_hang_timeout()
        _seeds().in_training = True
        try:
            with run:
                yield run
                run.finish()
        except BaseException:
            _Program.has_failed = True
            raise
        finally:
            _seeds().in_training, _Program.is_between_trainings = False, True
            _abi.library().relight_suspend_hang_timeout()  # The script may wait, or serve.

    def _track(self, run: Run) -> None:
        model, roots = self._state()
        is_strict = not run._handle.allows_changes()
        run.state.script = Attributes(roots, model, run._tracker.walks(), self._training, is_strict)
        run.allow_non_finite("state/*")
        run.rank_local("state/*")
        if self.resumes and _has_diverged(Path(self._place)):
            run.allow_non_finite("*")
            if _rank() == 0:
                process.say("the NaN or infinity comes back, so the script goes on with it")


def _has_diverged(dir: Path) -> bool:
    """Whether a restart has failed to get past a NaN. Without Relight the script would go on."""
    with contextlib.suppress(OSError, ValueError), open(dir / "journal.jsonl") as journal:
        for line in filter(re.compile('"failed"').search, journal):
            failed = json.loads(line).get("failed", {})
            if failed and failed["fault"]["kind"] == "non_finite" and failed["answer"] != "restart":
                return True
    return False


_State = Callable[[], tuple[Any, Mapping[str, Any]]]


def _connect() -> None:
    if not _Program.is_connected:
        _abi.check(_abi.library().relight_supervise(1, (ctypes.c_char_p * 1)(b"python")))
        _Program.is_connected = True
        imports.note_modules()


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
    """The program's digest, the directory that it names and that it gets, and whether it resumes."""
    try:
        digest = _Program.digest or naming.of_program(training)
        dir = naming.directory(digest)
        _connect()
        _take_turn(stack)
        if machines > 1 and "_RELIGHT_HAS_DIR" not in os.environ:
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
    state: _State,
) -> Plan | None:
    """Alike on all `ranks` of the trainer. `stack` closes when the training is over.

    `state` gives the model, and the objects from which the script's own state can be reached.
    """
    stack.callback(setattr, _Program, "is_training", False)
    _Program.is_training = True
    if ranks != _ranks():
        go_unprotected(obstacle or "its trainer does not span the ranks of torch.distributed.")
        return None
    obstacle = obstacle or _obstacle_here(ranks)
    reports = _gathered((obstacle and str(obstacle), os.environ["RELIGHT_SOCKET"]))
    if obstacle := next((why for why, _ in reports if why), None):
        go_unprotected(obstacle)
        return None

    training = naming.of_training(model, {**settings, "ranks": ranks})
    machines = len({socket for _, socket in reports})
    found = _find_run(stack, training, machines) if _rank() == 0 else None
    found, training = _gathered((found, training))[0]
    if isinstance(found, Exception):
        go_unprotected(found)
        return None
    _connect()
    _Program.digest, dir, place, resumes = found
    return Plan(dir, place, resumes, training, state)


def by_class(objects: list[Any]) -> dict[str, Any]:
    """Under names that do not depend on which others there are."""
    named: dict[str, Any] = {}
    for each in objects:
        names = (f"{type(each).__name__}{number or ''}" for number in itertools.count())
        named[next(name for name in names if name not in named)] = each
    return named
