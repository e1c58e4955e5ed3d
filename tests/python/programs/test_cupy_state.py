"""CuPy's arrays through a resume: as themselves, and as another library's through DLPack."""

from pathlib import Path
from typing import Any

import cupy
from cases import Run, both_ways, steps

import relight


class Foreign:
    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, **arguments: Any) -> Any:
        return self.array.__dlpack__(**arguments)

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __setitem__(self, where: Any, value: Any) -> None:
        self.array[where] = value


def test_cupy_on_a_stream_of_its_own(tmp_path: Path) -> None:
    def trainer(dir: Path, stop: int | None) -> Any:
        with cupy.cuda.Stream(non_blocking=True):
            whole, strided = cupy.zeros(1 << 20), cupy.zeros((4, 6), cupy.complex64)[:, ::2]
            with Run(dir, whole=whole, strided=strided) as run:
                run.state.grown = cupy.zeros(1, cupy.int16)
                for _ in steps(run, 8, stop):
                    whole += 1
                    strided += 1j
                    run.state.grown = cupy.concatenate([run.state.grown, run.state.grown[-1:] + 1])
                return float(whole.sum()), strided.tolist(), run.state.grown.tolist()

    expected, resumed = both_ways(trainer, tmp_path, stop=5)
    assert resumed == expected == (8 << 20, [[8j] * 3] * 4, list(range(9)))
    assert relight.load(tmp_path / "resumed")["state"]["grown"].tolist() == list(range(9))


def test_dlpack_on_a_stream_that_relight_cannot_see(tmp_path: Path) -> None:
    def trainer(dir: Path, stop: int | None) -> Any:
        with cupy.cuda.Stream(non_blocking=True):
            values = cupy.zeros(1 << 22, cupy.float32)
            with Run(dir, values=Foreign(values)) as run:
                for _ in steps(run, 8, stop):
                    values += 1
                return float(values.min()), float(values.max())

    assert both_ways(trainer, tmp_path, stop=5) == ((8, 8), (8, 8))
