"""Arrays of libraries that Relight knows only through DLPack, and CuPy's."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from attempts import assert_resumes_exactly, stop_at, to_the_end
from commands import MISMATCH, MISUSE, refused, run_tests_in

import relight


class Immutable:
    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, **arguments: Any) -> Any:
        return self.array.__dlpack__(**arguments)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()


class Foreign(Immutable):
    def __setitem__(self, where: Any, value: Any) -> None:
        self.array[where] = value


class Standard(Immutable):
    """This module is its namespace."""

    def __array_namespace__(self) -> Any:
        return __import__(__name__)


int16 = np.int16


def empty(shape: tuple[int, ...], dtype: Any, device: None) -> Standard:
    return Standard(np.empty(shape, dtype))


def test_arrays_resume_in_place_or_through_their_namespace(tmp_path: Path) -> None:
    def trainer(dir: Path) -> Any:
        arrays = [np.zeros((3, 2), dtype) for dtype in (np.float16, np.uint64, np.complex64)]
        arrays += [np.zeros(9)[4:], np.zeros(()), np.zeros((0, 2)), np.zeros(2, bool)]
        with relight.Run(dir, arrays=[Foreign(array) for array in arrays]) as run:
            run.state.grown = Standard(np.zeros(0, int16))
            for step in run.steps(6):
                for array in arrays:
                    array += np.array(step + 1).astype(array.dtype)
                run.state.grown = Standard(np.append(run.state.grown.array, int16(step)))
        return arrays, run.state.grown.array

    arrays, grown = assert_resumes_exactly(trainer, tmp_path, [2, 5])
    assert grown.tolist() == list(range(6))
    loaded = relight.load(tmp_path / "stopped")["arrays"]
    assert [(a.dtype, a.tolist()) for a in loaded] == [(a.dtype, a.tolist()) for a in arrays]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (Immutable(np.ones(2)), "run.state.value"),
        (Foreign(np.ones((2, 3)).T), "not contiguous"),
        (Foreign(np.array(["a"])), "__dlpack__ refuses"),
        (np.ma.array([1], mask=[True]), "relight.register"),
    ],
)
def test_what_cannot_come_back_is_refused(tmp_path: Path, value: Any, words: str) -> None:
    with refused(MISUSE, words):
        to_the_end(lambda dir: relight.Run(dir, value=value), tmp_path)


def test_an_array_that_cannot_be_made_fails_the_restore(tmp_path: Path) -> None:
    def trainer(dir: Path, length: int = 2) -> None:
        with relight.Run(dir, value=[Foreign(np.ones(length))]) as run:
            list(run.steps(3))

    stop_at(1, trainer, tmp_path)
    with refused(MISMATCH, r"float64 array of shape \(2,\)"):
        to_the_end(lambda dir: trainer(dir, 3), tmp_path)


@pytest.mark.gpu
def test_cupy_resumes(tmp_path: Path) -> None:
    if not importlib.util.find_spec("cupy"):
        pytest.skip("no CuPy")
    run_tests_in("test_cupy_state.py", 2, tmp_path)
