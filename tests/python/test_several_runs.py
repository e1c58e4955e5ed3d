"""Several runs in one program, one after another."""

import shutil
from pathlib import Path

from attempts import to_the_end
from commands import MISMATCH, STOPPED, faults_in, python, script

import relight

# One weight goes through all runs, which draw from a global generator.
PROGRAM = """
import random, sys
relight.supervise()
weight, steps = [random.random()], 0
for name, total in (("pretrain", 4), ("tune", 3), ("tune", 9)):
    with relight.Run(name, weight=weight, options={"snapshot_every": 1}) as run:
        for step in run.steps(total):
            weight[0] = weight[0] / 2 + random.random()
            steps += 1
    weight[0] += random.random() + relight.load("pretrain")["weight"][0]
print(weight[0].hex(), steps)
"""


def test_a_later_run_inherits_the_same_bits_after_a_fault_and_after_a_stop(tmp_path: Path) -> None:
    def run(name: str, code: int = 0, **variables: object) -> list[str]:
        (dir := tmp_path / name).mkdir(exist_ok=True)
        done = python(script(dir, PROGRAM), cwd=dir, **variables)
        assert done.returncode == code
        return done.stdout.split()

    bits, steps = run("plain")
    assert steps == "16"
    assert run("faulted", RELIGHT_INJECT="segv@6") == [bits, "3"]
    assert len(faults_in(tmp_path / "faulted/tune/run-2")) == 1
    assert not faults_in(tmp_path / "faulted/tune")
    run("stopped", STOPPED, RELIGHT_STOP_AT_STEP=7)
    assert run("stopped") == [bits, "2"]

    # The later runs were trained on what another seed drew.
    shutil.rmtree(tmp_path / "plain/pretrain")
    run("plain", MISMATCH, _RELIGHT_SEED=1)


def test_a_retry_is_the_same_run_and_a_break_ends_one(tmp_path: Path) -> None:
    program = """
    relight.supervise()
    done = []
    for fail_at, leave_at in ((3, -1), (-1, 5), (-1, -1)):
        done.append(relight.will_resume("run"))
        try:
            with relight.Run("run", options={"snapshot_every": 1}) as run:
                for step in run.steps(7):
                    assert step != fail_at
                    done.append(step)
                    if step == leave_at:
                        break
        except AssertionError:
            pass
    relight.will_resume("run")
    print(*done)
    """
    done = python(script(tmp_path, program), cwd=tmp_path)
    assert done.stdout == "False 0 1 2 True 3 4 5 False 0 1 2 3 4 5 6\n"
    assert [path.name for path in tmp_path.glob("run/run-*")] == ["run-2"]


def test_a_sweep_leaves_nothing_behind_in_the_supervisor(tmp_path: Path) -> None:
    program = """
    import os, pathlib, shutil
    relight.supervise()
    status = pathlib.Path(f"/proc/{os.getppid()}/status").read_text()
    supervisor = status.split("PPid:")[1].split()[0]
    for trial in range(30):
        with relight.Run(f"trial{trial}", total=[trial]) as run:
            for step in run.steps(2):
                pass
        if trial in (2, 29):
            print(len(os.listdir(f"/proc/{supervisor}/fd")))
        if trial % 2 == 0:
            shutil.rmtree(f"trial{trial}")
    """
    done = python(script(tmp_path, program), cwd=tmp_path)
    early, late = map(int, done.stdout.split())
    assert done.returncode == 0 and late < early + 10
    assert not (tmp_path / "trial4").exists() and "cannot" not in done.stderr


def test_with_no_supervisor_each_has_its_own_state(tmp_path: Path) -> None:
    def folds(dir: Path) -> list[int]:
        results = []
        for fold in (1, 2, 3):
            run = relight.Run(dir / f"fold{fold // 2}", total=(total := [0]))  # Never closed.
            for _ in run.steps(3):
                total[0] += fold
            results += total
        return results

    assert to_the_end(folds, tmp_path) == to_the_end(folds, tmp_path) == [3, 6, 9]
    assert relight.load(tmp_path / "fold1/run-2")["total"] == [9]
