"""The manual's one-GPU Slurm script, ended as Slurm ends a job."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
MANUAL = REPOSITORY / "docs/command-line.md"
TRAINER = """
import pathlib, time, relight
with relight.Run("gpt") as run:
    for step in run.steps(100_000):
        if step == 5:
            pathlib.Path("ready").touch()
        time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("send", "number", "requeues"),
    [
        (os.kill, signal.SIGUSR1, True),
        (os.kill, signal.SIGTERM, False),
        (os.killpg, signal.SIGTERM, False),
    ],
    ids=["time limit", "cancelled script", "cancelled job"],
)
def test_it_saves_and_requeues_only_at_the_time_limit(tmp_path, send, number, requeues):
    programs = {
        "job": re.search(r"```sh\n(#!/bin/bash\n#SBATCH[^`]*)```", MANUAL.read_text())[1],
        "trainer": f"#!{sys.executable}{TRAINER}",
        "scontrol": "#!/bin/sh\ntouch requeued\n",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}:{os.environ['RELIGHT_PREFIX']}/bin:{os.environ['PATH']}"
    environment = os.environ | {"SCRATCH": str(tmp_path), "SLURM_JOB_ID": "1", "PATH": path}
    environment["PYTHONPATH"] = str(REPOSITORY / "python")
    with subprocess.Popen("./job", cwd=tmp_path, env=environment, start_new_session=True) as job:
        while not (tmp_path / "ready").exists() and job.poll() is None:
            time.sleep(0.01)
        send(job.pid, number)
    assert job.returncode == 75
    assert list(tmp_path.glob("gpt/checkpoints/step-*/manifest.pb"))
    assert (tmp_path / "requeued").exists() == requeues
