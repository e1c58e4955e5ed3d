"""The life of an unedited script's run, and its seeds. These scripts stand in for a Trainer's."""

import re

from commands import STOPPED, protected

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


def test_a_named_directory_keeps_unfinished_runs_and_the_last_result(tmp_path, monkeypatch):
    commands = Commands(tmp_path, monkeypatch, "--dir=run --mirror=mirror")
    commands.stop("a")
    assert [commands.run("b"), commands.run("b")] == [6, 6]
    assert commands.checkpoints("run") == commands.checkpoints("mirror") == ["4", "6"]
    assert [commands.run("a"), commands.run("d")] == [2, 6]
    assert len(commands.checkpoints("run")) == len(commands.checkpoints("mirror")) == 2
    commands.stop("d")
    assert commands.run("e", "--allow-changes") == 2


def test_a_mirror_says_on_a_new_machine_whether_the_run_has_ended(tmp_path, monkeypatch):
    commands = Commands(tmp_path, monkeypatch, "--mirror=mirror")
    commands.stop("a")
    assert commands.run("b") == 6
    for steps in (2, 6):
        (tmp_path / ".relight").rename(tmp_path / f"lost-{steps}")
        assert commands.run("a") == steps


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
