"""The manual's scripts on real Slurm and a network file system. Only run.sh can run these."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from hosts import REPOSITORY, control, output, start, wait_for
from moosefs import MooseFS
from slurm import Job, Slurm

TRAINER = Path(__file__).with_name("trainer.py")
MANUAL = (REPOSITORY / "docs/command-line.md").read_text()
PROGRAMS = {
    "one-gpu.sbatch": MANUAL[MANUAL.index("#!/bin/bash\n#SBATCH") :].partition("```")[0],
    "trainer": f'#!/bin/sh\nexec python {TRAINER} "$SCRATCH/gpt"\n',
    # There is no GPU to count, so each machine gets one rank.
    "torchrun": """#!/bin/bash
[[ ! -e broken-$SLURM_NODEID ]] || exit 3
exec python -m torch.distributed.run "${@/#gpu/1}"
""",
}
AFTER_THE_OTHERS_END = """#!/bin/bash
until [[ $SLURM_NODEID == 1 ]] || grep -q 'task 1: Exited' log; do sleep 0.1; done
exec "$RELIGHT_PREFIX/bin/relight" "$@"
"""
both_scripts = pytest.mark.parametrize("machines", [1, 2])


class Cluster:
    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self.folders = folders
        self.files = MooseFS(folders.mktemp("moosefs"))
        self.slurm = Slurm(folders.mktemp("slurm"))
        self._digests: dict[int, set[str]] = {}

    def undisturbed(self, machines: int) -> set[str]:
        if machines not in self._digests:
            training = Training(self, self.folders.mktemp("undisturbed"))
            training.hurry()
            assert training.submit(machines).wait() == "COMPLETED", training.log()
            self._digests[machines] = training.digests()
        assert len(self._digests[machines]) == machines
        return self._digests[machines]


class Training:
    """One run on the network file system. It lingers until it is told to hurry."""

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster = cluster
        self.folder = folder
        self.dir = cluster.files.path / folder.name / "gpt"
        for name, text in PROGRAMS.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        (folder / "slow").touch()
        (folder / "log").touch()

    def submit(self, machines: int, *settings: str) -> Job:
        variables = [f"SCRATCH={self.dir.parent}", f"PATH={self.folder}:{os.environ['PATH']}"]
        variables += ["OMP_NUM_THREADS=1", "CUDA_VISIBLE_DEVICES=", *settings]
        script: list[str | Path] = [self.folder / "one-gpu.sbatch"]
        if machines > 1:
            script = [REPOSITORY / "examples/slurm/train.sbatch", self.dir, TRAINER, self.dir]
        export = f"--export=ALL,{','.join(variables)}"
        return Job(f"--chdir={self.folder}", "--output=log", export, *script)

    def begin(self, machines: int, *settings: str) -> Job:
        """Submits it, and returns once it has done some steps."""
        job = self.submit(machines, *settings)
        wait_for("the first steps", lambda: self.events("progress") or job.has_ended())
        assert not job.has_ended()
        return job

    def hurry(self) -> None:
        (self.folder / "slow").unlink()

    def finish(self, job: Job, machines: int) -> None:
        self.hurry()
        assert job.wait() == "COMPLETED"
        assert self.digests() == self.cluster.undisturbed(machines)
        assert "explained but not restarted" not in self.log()
        output("relight", "verify", self.dir)

    def events(self, kind: str) -> list[dict[str, Any]]:
        """Those of the first machine."""
        journal = self.dir / "journal.jsonl"
        lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
        return [event[kind] for event in map(json.loads, lines) if kind in event]

    def restores(self) -> list[tuple[str, int]]:
        restored = self.events("restored")
        return [(one["tier"], one["id"]["step"]) for one in restored if one["tier"] != "no_tier"]

    def assert_saved_and_resumed(self) -> None:
        stop = self.events("ended")[0]
        assert stop["exit_code"] == 75
        assert self.restores() == [("disk", stop["step"])]

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def digests(self) -> set[str]:
        return set(re.findall(r"digest \d \w+", self.log()))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Cluster:
    assert output("hostname") == "head", "use `make cluster-check`"
    return Cluster(tmp_path_factory)


@pytest.fixture
def training(cluster: Cluster) -> Iterator[Training]:
    training = Training(cluster, cluster.folders.mktemp("training"))
    yield training
    print(training.log())
    output("scancel", "--me")


@both_scripts
def test_the_time_limit(training: Training, machines: int) -> None:
    job = training.begin(machines)
    job.set_time_limit(3 if machines == 1 else 5)  # As far ahead as the script wants its signal.
    wait_for("the requeue", lambda: job["Restarts"] == "1" or job.has_ended())
    job.set_time_limit(60)
    training.finish(job, machines)
    training.assert_saved_and_resumed()
    assert "SIGUSR1" in training.log()


@both_scripts
def test_preemption(training: Training, machines: int) -> None:
    job = training.begin(machines)
    urgent = Job("-p", "urgent", "-w", job["BatchHost"], "--exclusive", "-o/dev/null", "--wrap=:")
    assert urgent.wait() == "COMPLETED"
    training.finish(job, machines)
    training.assert_saved_and_resumed()
    assert job["Restarts"] == "1"


@both_scripts
def test_cancellation(training: Training, machines: int) -> None:
    job = training.begin(machines)
    output("scancel", job.id)
    assert job.wait() == "CANCELLED"
    training.finish(training.submit(machines), machines)
    training.assert_saved_and_resumed()
    assert (job["JobState"], job["Restarts"]) == ("CANCELLED", "0")


@both_scripts
def test_a_ranks_fault(training: Training, machines: int) -> None:
    job = training.submit(machines, "RELIGHT_INJECT=kill@12", "RELIGHT_SNAPSHOT_EVERY=5")
    training.finish(job, machines)
    assert training.restores() == [("host", 10)]
    assert job["Restarts"] == "0"


@both_scripts
def test_a_power_cut(training: Training, machines: int) -> None:
    job = training.begin(machines, "RELIGHT_CHECKPOINT_EVERY=100")
    wait_for("a checkpoint", lambda: training.events("saved"))
    lost = training.events("started")[0]["host"]
    control("off", lost)
    try:
        wait_for("the requeue", lambda: job["Restarts"] == "1" or job.has_ended())
        training.finish(job, machines)
    finally:
        control("boot", lost)
        training.cluster.files.remount(lost)
        training.cluster.slurm.join(lost)
    assert [tier for tier, _ in training.restores()] == ["disk"]
    assert list(training.dir.glob("lock.taken-*"))


@pytest.mark.parametrize("late", [False, True], ids=["together", "late"])
def test_a_machine_that_cannot_start_ends_the_other(training: Training, late: bool) -> None:
    (training.folder / "broken-1").touch()
    if late:
        (training.folder / "relight").write_text(AFTER_THE_OTHERS_END)
        (training.folder / "relight").chmod(0o755)
    job = training.submit(2)
    assert job.wait() == "FAILED"
    assert job["ExitCode"] == "3:0"
    assert "another machine ended the run" in training.log()


# With no host slot, it is the worker that writes, and not a helper.
@pytest.mark.parametrize("slots", ["--host-slots=3", "--host-slots=0"])
def test_a_machine_that_comes_back_changes_nothing(training: Training, slots: str) -> None:
    def run(node: str) -> subprocess.Popen[bytes]:
        folder = training.folder if node == "node1" else training.folder.parent  # Where it hurries.
        relight = ("relight", "run", f"--dir={training.dir}", "--checkpoint-every=10", slots, "--")
        as_a_pod = ("env", "-C", folder, "KUBERNETES_SERVICE_HOST=unused")
        command = (*as_a_pod, *relight, "python", TRAINER, training.dir)
        return start(node, training.folder / "log", *command)

    def contents() -> dict[Path, bytes]:
        files = (path for path in training.dir.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if path.suffix not in (".jsonl", ".log")}

    first = run("node1")
    wait_for("a checkpoint", lambda: training.events("saved"))
    control("unplug", "node1")
    try:
        assert run("node2").wait() == 0
        before = contents()
    finally:
        control("plug", "node1")
    assert first.wait() == 64
    assert contents() == before
    assert "for want of memory" not in training.log()
    assert training.digests() == training.cluster.undisturbed(1)
