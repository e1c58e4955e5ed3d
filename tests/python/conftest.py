"""Makes the package in this checkout the one that tests and their subprocesses use."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

_PACKAGE = str(Path(__file__).resolve().parents[2] / "python")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_PACKAGE, os.environ.get("PYTHONPATH")]))
# Forked tests must inherit no thread pool, and the tests' models are too small to gain from one.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Most tests compare a run with an undisturbed one, so new runs must not draw their seeds.
os.environ["_RELIGHT_SEED"] = "0"


@functools.cache
def _has_gpu() -> bool:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    except OSError:
        return False
    return listed.returncode == 0 and "GPU" in listed.stdout


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("no GPU")
