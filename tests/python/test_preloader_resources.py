"""The preloader takes no GPU memory, and no host memory that is short."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from test_preloader import Job, job  # noqa: F401 - The fixture.

from relight import _abi


def set_available(path: Path, gigabytes: float) -> None:
    """Of 10, with the same length each time, since it is read meanwhile."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT), "w") as file:
        file.write(f"MemTotal: 10000000 kB\nMemAvailable: {int(gigabytes * 1e6):8} kB\n")


@pytest.mark.parametrize("at_first", [1.5, 8])
def test_a_restart_is_a_new_process_when_memory_is_short(job: Job, at_first: float) -> None:  # noqa: F811
    shell = ["unshare", "-rm", "sh", "-c", 'mount --bind meminfo /proc/meminfo && exec "$@"', "sh"]
    set_available(job.dir / "meminfo", at_first)
    if subprocess.run([*shell, "true"], cwd=job.dir, check=False).returncode != 0:
        pytest.skip("no mount namespace")
    words = [_abi.command(), "run", "--", sys.executable, "train.py"]
    command = job.start("import first\nresult = 0", *shell, *words)
    if at_first == 8:
        preloader = Path(f"/proc/{job.preloader(command)}")
        set_available(job.dir / "meminfo", 0.5)
        command.wait_for(lambda: not preloader.exists())
        set_available(job.dir / "meminfo", 8)
    journal = job.dir / "run/journal.jsonl"
    command.wait_for(lambda: journal.exists() and journal.read_text().count('"progress"') > 1)
    assert job.crash(command, preloaders=0) == [0, 0]
    assert "memory is too short" in job.output
    assert job.attempts("first") == ([1, 0, 2] if at_first == 8 else [1, 2])


@pytest.mark.gpu
def test_an_import_that_starts_cuda_is_left_to_each_worker(job: Job) -> None:  # noqa: F811
    job.install(
        second="""
        import ctypes
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        FAILED = driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        with open("contexts", "a") as _log:
            print(os.environ["RELIGHT_ATTEMPT"], not FAILED, file=_log)
        """
    )
    command = job.start("import first, second\nresult = second.FAILED")
    assert job.crash(command, preloaders=2) == [0, 0]
    assert "from second: it starts CUDA" in job.output
    assert (job.dir / "contexts").read_text() == "1 True\n0 False\n2 True\n"
