"""Run without a framework: values, loops, endings and misuse."""

import collections
import dataclasses
import enum
import fractions
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from attempts import assert_resumes_exactly, bits, stop_at, to_the_end
from commands import MISMATCH, MISUSE, refused

import relight


class Point(NamedTuple):
    x: int
    y: Any


@dataclasses.dataclass
class Totals:
    count: int = 0


class Phase(enum.Enum):
    WARM = 1


def counter(dir: Path, total: int | None = 5, leave_at: int = -1, fail_at: int = -1) -> list[int]:
    done = []
    with relight.Run(dir, options={"checkpoint_every": 1, "keep_every": 1}) as run:
        for step in run.steps(total):
            run.state.last = step
            done.append(step)
            if step == leave_at:
                break
            if step == fail_at:
                raise ZeroDivisionError
    return done


def test_values_come_back_with_their_types(tmp_path: Path) -> None:
    values = [None, True, 2**80, -0.0, float("nan"), float("-inf"), "é\udc80\0", b"\xff", 1j]
    values += [
        (1, [2]),
        {1: "a", (2, 3): "b", None: {}},
        {"a/b": np.ones(1), "a": {"b": np.ones(2)}},
    ]
    values += [{"array": 1}, {3}, frozenset("x"), range(3), Path("/a"), Point(1, np.arange(2))]
    values += [collections.deque([1], 4), collections.Counter("aab"), Totals(2), Phase.WARM]
    values += [np.float32(0.1), np.array(["ab", "c"]), np.array([1], ">i4"), np.zeros((0, 2))]
    values += [fractions.Fraction(1, 3), bytearray(b"a"), np.array(3.5)]
    relight.register(
        fractions.Fraction, lambda f: f.as_integer_ratio(), lambda r: fractions.Fraction(*r)
    )

    def train(dir: Path) -> Any:
        with relight.Run(dir) as run:
            for step in run.steps(2):
                if step == 0:
                    run.state.values = values
        return bits(run.state.values)

    assert assert_resumes_exactly(train, tmp_path, [1]) == bits(values)
    assert bits(relight.load(tmp_path / "stopped")["state"]["values"]) == bits(values)


def test_mutable_keywords_are_refilled_in_place(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        losses, totals, recent = [], Totals(), collections.deque(maxlen=2)
        history, by_parity = {"losses": losses}, collections.defaultdict(list)
        with relight.Run(dir, history=history, more=(totals, recent, by_parity)) as run:
            for step in run.steps(4):
                totals.count += 1
                for sequence in (losses, recent, by_parity[step % 2]):
                    sequence.append(step)
        return history, totals, recent, by_parity

    assert assert_resumes_exactly(train, tmp_path, [3])[0] == {"losses": [0, 1, 2, 3]}


@pytest.mark.parametrize("value", [0.5, None, "text", (1, 2), np.float64(1), Point(1, 2)], ids=repr)
def test_an_immutable_keyword_is_refused(tmp_path: Path, value: Any) -> None:
    with refused(MISUSE, r"run\.state\.best"):
        to_the_end(lambda dir: relight.Run(dir, best=value), tmp_path)


def test_what_cannot_be_stored_is_refused_at_once_with_its_path(tmp_path: Path) -> None:
    def refusals(dir: Path) -> None:
        with refused(MISUSE, r"'things/a/1'.*relight\.register\(lock"):
            relight.Run(dir, things={"a": [1, threading.Lock()]})
        cycle: list[Any] = []
        cycle.append(cycle)
        with relight.Run(dir, options={"snapshot_every": 1}) as run:
            with refused(MISUSE, "'state/f'.*builtins.function"):
                run.state.f = lambda: 0
            with refused(MISUSE, "'loop/0/0"):
                run.track(loop=cycle)
            with refused(MISUSE, "'objects'"):
                run.track(objects=np.array([None]))
            with refused(MISUSE, "'keys/1'"):
                run.track(keys={1: np.ones(1), "1": np.ones(1)})
            run.state.later = []
            for _ in run.steps(2):
                pass
        assert not relight.load(dir).keys() - {"state"}

    def late(dir: Path, value: Any) -> None:
        with relight.Run(dir) as run:
            run.state.later = []
            for _ in run.steps(2):
                run.state.later.append(value)

    to_the_end(refusals, tmp_path / "early")
    with refused(MISUSE, "'state/later/0'.*builtins.object"):
        to_the_end(lambda dir: late(dir, object()), tmp_path / "late")
    with refused(MISUSE, "'state/later/0'.*numpy:generator"):
        to_the_end(lambda dir: late(dir, np.random.default_rng()), tmp_path / "late")


def test_a_finished_run_does_no_steps_until_it_is_asked_for_more(tmp_path: Path) -> None:
    assert to_the_end(counter, tmp_path) == [0, 1, 2, 3, 4]
    assert to_the_end(counter, tmp_path) == []
    assert to_the_end(lambda dir: counter(dir, 7), tmp_path) == [5, 6]


def test_neither_a_break_nor_an_exception_finishes_the_run(tmp_path: Path) -> None:
    with pytest.raises(ZeroDivisionError):
        to_the_end(lambda dir: counter(dir, None, fail_at=2), tmp_path)
    last = relight.load(tmp_path)["state"]["last"]
    assert last < 2
    assert to_the_end(lambda dir: counter(dir, None, leave_at=3), tmp_path) == [*range(last + 1, 4)]
    assert relight.load(tmp_path)["state"]["last"] == 3
    assert to_the_end(lambda dir: counter(dir, None, leave_at=4), tmp_path) == [3, 4]


def test_a_loop_of_ones_own_with_hooks(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        expected, restored, weights = relight.will_resume(dir), [], np.zeros(2)
        with relight.Run(dir, weights=weights) as run:
            run.on_restore(lambda step: restored.append((step, weights[0])))
            step = run.restore(4)
            while not run.finished:
                weights += 1
                with relight.no_hang_timeout():
                    run.metric("loss", weights[0])
                run.before_update()
                step = run.step_done()
            assert (step, run.resumed, relight.is_standby()) == (4, expected, False)
            return restored, run.digest()

    digest = to_the_end(train, tmp_path / "undisturbed")[1]
    stop_at(3, train, tmp_path / "stopped")
    assert to_the_end(train, tmp_path / "stopped", seed=1) == ([(3, 3)], digest)


def test_misuse_is_named(tmp_path: Path) -> None:
    def misuse(dir: Path) -> None:
        with refused(MISUSE, "keep-last"):
            relight.Run(dir, options={"keep_lats": 1})
        with refused(MISUSE, "'state'"):
            relight.Run(dir, state={})
        with relight.Run(dir) as run:
            with refused(MISUSE):
                relight.Run(dir)
            with refused(MISUSE, "run.epochs"):
                next(run.batches(3))
            with refused(MISUSE):
                next(run.steps(0))
            list(run.steps(1))
            with refused(MISUSE, "run.track"):
                run.track(late=[])
            with refused(MISUSE, "run.steps"):
                next(run.steps(1))
        with refused(MISUSE, "closed"):
            run.save()

    to_the_end(misuse, tmp_path)


def test_other_keywords_or_another_fingerprint_are_refused(tmp_path: Path) -> None:
    def train(**given: Any) -> Any:
        return to_the_end(lambda dir: list(relight.Run(dir, **given).steps(1)), tmp_path)

    train(a=[], fingerprint="x")
    with refused(MISMATCH, "'b.json'"):
        train(a=[], b=[], fingerprint="x")
    with refused(MISMATCH, "'a.json'"):
        train(fingerprint="x")
    with refused(MISMATCH, "'x'"):
        train(a=[], fingerprint="y")


def test_load_passes_over_damage_and_says_when_nothing_is_left(tmp_path: Path, capfd: Any) -> None:
    to_the_end(counter, tmp_path)
    newest = max(tmp_path.glob("checkpoints/*/*.safetensors"))
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    assert relight.load(tmp_path)["state"] == {"last": 3}
    assert "passed over" in capfd.readouterr().err
    with refused(MISMATCH):
        relight.load(newest.parent)
    with refused(MISUSE, "nowhere"):
        relight.load(tmp_path / "nowhere")


def test_load_reads_a_checkpoint_of_a_cpp_trainer() -> None:
    loaded = relight.load(Path(__file__).parents[1] / "checkpoint/version-1")
    assert loaded and all(isinstance(entry, np.ndarray) for entry in loaded.values())
