"""Runs a trainer in a forked process, which saves importing PyTorch."""

import os
import pickle
import random
import signal
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._dynamo  # Every optimizer imports it, which takes seconds.
from commands import STOPPED
from torch.optim.optimizer import register_optimizer_step_post_hook

import relight

Trainer = Callable[[Path], Any]


def forked(trainer: Trainer, dir: Path, seed: int = 0, **variables: object) -> tuple[int, Any]:
    """The exit code and the trainer's result. What it raises is raised here."""
    with tempfile.TemporaryFile() as answer, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork.*")
        if (pid := os.fork()) == 0:
            try:
                os.setpgid(0, 0)
                os.environ.update({name: str(value) for name, value in variables.items()})
                for set_seed in (random.seed, np.random.seed, torch.manual_seed):
                    set_seed(seed)
                try:
                    outcome = trainer(dir)
                except SystemExit as stop:
                    os._exit(stop.code if isinstance(stop.code, int) else 1)
                except BaseException as error:  # noqa: BLE001
                    traceback.print_exc()
                    outcome = error
                pickle.dump(outcome, answer)
                answer.flush()
                os._exit(0)
            finally:
                os._exit(99)
        # A loader's worker that starts after its parent's end would wait for ever.
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        os.killpg(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        answer.seek(0)
        result = pickle.load(answer) if code == 0 else None
    if isinstance(result, BaseException):
        raise result
    return code, result


def to_the_end(trainer: Trainer, dir: Path, seed: int = 0, **variables: object) -> Any:
    code, result = forked(trainer, dir, seed, **variables)
    assert code == 0
    return result


def stop_at(step: int, trainer: Trainer, dir: Path, seed: int = 0) -> None:
    assert forked(trainer, dir, seed, RELIGHT_STOP_AT_STEP=step)[0] == STOPPED


def bits(value: Any) -> Any:
    """Compares equal only if every bit and type does."""
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().resolve_conj().flatten().clone()
        return str(value.dtype), tuple(value.shape), bytes(flat.view(torch.uint8).tolist())
    if isinstance(value, np.ndarray | np.generic):
        return type(value).__name__, str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(bits, value)]
    return repr(value)


def assert_goes_on_exactly(trainer: Callable[[Path, bool], Any], dir: Path, stop: int) -> Any:
    """For two trainings, of which only the second reaches `stop`. Given True, it exits between."""
    expected = to_the_end(lambda dir: trainer(dir, False), dir / "undisturbed")
    assert forked(lambda dir: trainer(dir, True), dir / "stopped")[0] == 1
    stop_at(stop, lambda dir: trainer(dir, False), dir / "stopped", seed=1)
    assert bits(to_the_end(lambda dir: trainer(dir, False), dir / "stopped", 2)) == bits(expected)
    return expected


def assert_resumes_exactly(trainer: Trainer, dir: Path, stops: Iterable[int]) -> Any:
    """Later attempts are seeded differently, so whatever is not restored shows."""
    expected = to_the_end(trainer, dir / "undisturbed")
    for attempt, step in enumerate(stops):
        stop_at(step, trainer, dir / "stopped", seed=attempt)
    assert bits(to_the_end(trainer, dir / "stopped", seed=1000)) == bits(expected)
    return expected


def assert_plain_and_resumes(trainer: Callable[..., Any], dir: Path, stops: Iterable[int]) -> Any:
    """`trainer(dir, protect=False)` trains without Relight. Gives the bits that all must have."""
    plain = bits(to_the_end(lambda dir: trainer(dir, protect=False), dir / "plain"))
    assert bits(assert_resumes_exactly(trainer, dir, stops)) == plain
    return plain


def assert_audit_undoes_flips(
    trainer: Trainer, dir: Path, updates: Iterable[int], capfd: Any, **variables: object
) -> None:
    """After the first run of each of those optimizer's steps, the lowest bit of a weight flips."""
    left, count = set(updates), [0]
    flips = len(left)

    def flip(optimizer: Any, *_: object) -> None:
        count[0] += not relight.is_repeat()
        if count[0] in left and not relight.is_repeat():
            left.remove(count[0])
            count[0] -= 1  # The third run counts again.
            optimizer.param_groups[0]["params"][0].data.view(torch.int32).view(-1)[0] ^= 1

    def faulty(dir: Path) -> Any:
        register_optimizer_step_post_hook(flip)
        return trainer(dir)

    expected = to_the_end(trainer, dir / "undisturbed")
    capfd.readouterr()
    audited = to_the_end(faulty, dir / "audited", RELIGHT_AUDIT=100, **variables)
    said = capfd.readouterr().err
    assert "the trainer is deterministic" in said and "three results" not in said, said
    assert said.count("gave other bits, in 'model/") == said.count("gave other") == flips, said
    assert bits(audited) == bits(expected)
