"""Makes the package in this checkout the one that tests and their subprocesses use."""

import compileall
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from relight._state import handlers

_HERE = Path(__file__).resolve().parent
_PATHS = [str(_HERE.parents[1] / "python"), str(_HERE / "startup"), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _PATHS))
compileall.compile_dir(_PATHS[0], quiet=2)  # Under PYTHONDONTWRITEBYTECODE, each process would.
gc.set_threshold(500_000)
# Forked tests must inherit no thread pool, and the tests' models are too small to gain from one.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Most tests compare a run with an undisturbed one, so new runs must not draw their seeds.
os.environ["_RELIGHT_SEED"] = "0"


def pytest_collection_finish() -> None:
    """Does once what each forked trainer would do again, or would copy pages for."""
    for framework in {"numpy", "torch"} & sys.modules.keys():
        handlers.plugin(framework)
    gc.freeze()


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu"):
        code, listed = subprocess.getstatusoutput("nvidia-smi -L")
        if code != 0 or "GPU" not in listed:
            pytest.skip("no GPU")
