"""The life of an unedited script's run, and its seeds. These scripts stand in for a Trainer's."""

import re
import sys

from commands import STOPPED, Command, protected

import relight
from relight import _abi

TRAINER = """
import os, random, sys, relight
from _relight_startup import seeds
from relight._launch import seeding

digest, drawn = os.environ["DIGEST"], random.random()
seeding.adopt(seeds.of_the_run)
with relight.Run(f".relight/{digest}", options={"unedited": digest}) as run:
    run.state.drawn = drawn
    steps = list(run.steps(6))
assert run.state.drawn == drawn
print("steps", len(steps), "drawn", drawn)
sys.exit(int(os.environ.get("FAIL", 0)))
"""


class Commands:
    def __init__(self, cwd, monkeypatch, options=""):
        monkeypatch.delenv("_RELIGHT_SEED")
        monkeypatch.setenv("XDG_CACHE_HOME", str(cwd))
        self.cwd, self.options, self.drawn = cwd, options, []

    def run(self, digest, options="", code=0, **variables):
        """Gives the steps that it did."""
        options = f"{self.options} {options}"
        command = protected(
            "-c", TRAINER, cwd=self.cwd, options=options, DIGEST=digest, **variables
        )
        if found := re.search(r"steps (\d+) drawn (.*)", command.wait(code)):
            self.drawn.append(found[2])
        return found and int(found[1])

    def stop(self, digest):
        self.run(digest, "--stop-at-step=4", STOPPED)

    def checkpoints(self, folder):
        return sorted(path.name[-1] for path in (self.cwd / folder).glob("**/checkpoints/step-*"))


def test_a_run_lasts_until_its_command_exits_0(tmp_path, monkeypatch):
    commands = Commands(tmp_path, monkeypatch)
    commands.stop("a")
    assert commands.run("b") == 6
    assert commands.run("a", code=3, FAIL=3) == 2
    assert commands.run("a") == 0
    assert commands.checkpoints(".") == []
    assert commands.run("a", "--keep-every=5") == 6
    assert commands.run("a") == 6
    assert commands.checkpoints(".") == ["5"]
    assert len(set(commands.drawn[-3:])) == 3


def test_a_named_directory_keeps_unfinished_runs_and_all_results(tmp_path, monkeypatch):
    commands = Commands(tmp_path, monkeypatch, "--dir=run --mirror=mirror")
    commands.stop("a")
    assert [commands.run("b"), commands.run("b")] == [6, 6]
    assert commands.checkpoints("run") == commands.checkpoints("mirror") == ["4", "6", "6"]
    assert commands.drawn[0] != commands.drawn[1]
    assert [commands.run("a"), commands.run("d")] == [2, 6]
    for root in ("run", "mirror"):  # Another script's result is not deleted.
        assert "6" in commands.checkpoints(f"{root}/set-aside")
    commands.stop("d")
    assert commands.run("e", "--allow-changes") == 2


def test_a_mirror_says_on_a_new_machine_whether_the_run_has_ended(tmp_path, monkeypatch):
    commands = Commands(tmp_path, monkeypatch, "--mirror=mirror")
    commands.stop("a")
    assert commands.run("b") == 6
    for steps in (2, 6):
        (tmp_path / ".relight").rename(tmp_path / f"lost-{steps}")
        assert commands.run("a") == steps


def test_training_anew_keeps_the_mirrors_only_copy_of_the_last_result(tmp_path, monkeypatch):
    commands = Commands(tmp_path, monkeypatch, "--mirror=mirror")
    assert commands.run("a") == 6
    assert commands.checkpoints(".") == ["6"]
    commands.stop("a")
    assert commands.checkpoints("mirror") == ["4", "6"]


TWO_RUNS = """
import os, sys, numpy, relight

def fail(where):
    if sys.argv[1] == where:
        raise ValueError

if os.environ["RELIGHT_ATTEMPT"] == "2":
    fail("restart")
for name in sys.argv[2]:
    with relight.Run(name, options={"unedited": name}, base=(base := numpy.ones(9))) as run:
        run.freeze([base])
        for _ in run.epochs():
            print("steps", len(list(run.batches(2))), "in", name, flush=True)
            if name == "b" and sys.argv[1] == "caught":
                sys.exit(0)
            run.finish()
fail("after")
if sys.argv[1] in ("crash", "restart"):
    os.abort()
"""


def test_an_exit_0_that_hides_a_failure_deletes_nothing(tmp_path):
    def steps(line):
        train = f'train() {{ {sys.executable} -c "$0" "$@"; }}; {line}'
        command = Command(_abi.command(), "run", "--", "sh", "-c", train, TWO_RUNS, cwd=tmp_path)
        return re.findall(r"steps (\d+) in a", command.wait())

    for line in (
        "train after ab | cat",
        "train crash ab; true",
        "train after a; train well b",
        "train restart ab || test $RELIGHT_ATTEMPT = 2",
        "train caught ab",
    ):
        assert [steps(line), steps("train well ab")] == [["2"], []], line
        assert not list(tmp_path.glob("?/checkpoints/*")), line

    # One that is kept by hand still has its frozen entries.
    steps("train well a; cd a/checkpoints; for one in *; do cp -r $one $one-good; done")
    [kept] = tmp_path.glob("a/checkpoints/*")
    assert relight.load(kept)["base"].sum() == 9


def test_a_standby_does_not_train_without_protection(tmp_path):
    script = """
import os, signal, time, relight
relight.supervise()
if os.environ["RELIGHT_ATTEMPT"] == "2":
    os.symlink(f"/proc/{os.getpid()}", "standby")
    relight._abi.library().relight_go_unprotected()
    signal.pause()
with relight.Run("run") as run:
    for step in run.steps(6000):
        time.sleep(0.01)
        if os.path.islink("standby") and not os.path.exists("standby"):
            raise SystemExit(print("it is gone"))
"""
    assert "it is gone" in protected("-c", script, cwd=tmp_path, options="--standby").wait()


DRAWS = """
import os, random, subprocess, sys
import numpy as np

generators = (random, random.Random(), np.random, np.random.default_rng())
print("drawn", *(each.random() for each in generators), flush=True)
if len(sys.argv) == 1:
    for _ in range(2):
        subprocess.run([sys.executable, __file__, "child"])
    if os.environ["RELIGHT_ATTEMPT"] == "1":
        os.abort()
"""


def test_processes_and_restarts_without_a_trainer_draw_differently(tmp_path):
    (tmp_path / "draws.py").write_text(DRAWS)
    output = protected("draws.py", cwd=tmp_path, options="--max-restarts=1").wait()
    numbers = " ".join(re.findall("drawn (.*)", output)).split()
    assert len(set(numbers)) == len(numbers) == 24


def test_the_hook_yields_to_the_options(tmp_path):
    def is_on(options):
        show = "import sys; print(sys.modules['_relight_startup.seeds'].of_the_run)"
        return "None" not in protected("-c", show, cwd=tmp_path, options=options).wait()

    assert is_on("") and is_on("--lightning --checkpoints=*.pt")
    assert not any(map(is_on, ["--no-callback", "--checkpoints=*.pt", "--resume-args=-r"]))
