"""Runs the trainer that fills a card, and ends it without a last checkpoint."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator

import full_figures
import psutil
from job import Job
from parts import HERE, RELIGHT_RUN, default_environment
from report import Report

WINDOWS = {"full": 115, "full-accumulated": 90, "full-capped": 30}


def measure(job: Job, report: Report) -> None:
    job.window = job.window or job.seconds(WINDOWS[job.parts[0]])
    job.write()
    try:
        with _ballast(job) as ballast, _supervisor(job) as supervisor:
            _wait_until_done(job, ballast, supervisor)
    finally:
        full_figures.add(job, report)


@contextlib.contextmanager
def _ballast(job: Job) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, str(HERE / "ballast.py"), str(job.folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def _supervisor(job: Job) -> Iterator[subprocess.Popen[bytes]]:
    command = [*RELIGHT_RUN, "--", sys.executable, str(HERE / "full_worker.py"), str(job.folder)]
    with subprocess.Popen(command, env=default_environment(), stdout=sys.stderr) as process:
        try:
            yield process
        finally:
            tree = [] if process.poll() is not None else psutil.Process(process.pid).children(True)
            process.kill()  # Its keepers then kill the rest.
            deadline = time.monotonic() + 30
            while any(map(_holds_memory, tree)) and time.monotonic() < deadline:
                time.sleep(0.05)


def _holds_memory(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def _wait_until_done(
    job: Job, ballast: subprocess.Popen[bytes], supervisor: subprocess.Popen[bytes]
) -> None:
    limit = 130 + job.window + 25 * job.repeats
    deadline = time.monotonic() + limit
    while not job.records("done"):
        job.show_logs()
        if ballast.poll() is not None:
            raise RuntimeError(f"the ballast exited with code {ballast.returncode}")
        if supervisor.poll() is not None:
            raise RuntimeError(f"Relight exited with code {supervisor.returncode}")
        if (failures := job.events("failed")) and not job.records("fault"):
            raise RuntimeError(f"a failure that was not planted: {failures[0]}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"not done after {limit:.0f} s")
        time.sleep(0.25)
