"""A job with installed modules that note who imports them."""

import json
import os
import sys
import textwrap
from pathlib import Path

from commands import Command, script

from relight import _abi

# Each module notes the attempt that imports it. The preloader's number is 0.
NOTE = """
import os
with open(os.environ["IMPORTS"], "a") as _log:
    print(__name__, os.environ["RELIGHT_ATTEMPT"], os.getpid(), file=_log)
del _log
"""
# The first attempts crash once the file `go` is there. Each shows its `result`.
TRAIN = """
import json, os, pathlib, time
attempt = int(os.environ["RELIGHT_ATTEMPT"])
print("result", json.dumps(result), flush=True)
with relight.Run("run", options={"snapshot_every": 1}) as run:
    for done, step in enumerate(run.steps()):
        time.sleep(0.01)
        if done > 2 and attempt > int(os.environ.get("CRASHES", 1)):
            run.finish()
        elif done > 2 and pathlib.Path("go").exists():
            os.kill(os.getpid(), 11)
"""


class Job:
    def __init__(self, dir: Path) -> None:
        self.dir, self.site = dir, dir / "site-packages"
        self.site.mkdir()
        (dir / "imports").touch()

    def install(self, **modules: str) -> None:
        for name, text in modules.items():
            (self.site / f"{name}.py").write_text(NOTE + textwrap.dedent(text))

    def imports(self, module: str) -> list[list[int]]:
        lines = (line.split() for line in (self.dir / "imports").read_text().split("\n")[:-1])
        return [[int(word) for word in rest] for name, *rest in lines if name == module]

    def attempts(self, module: str) -> list[int]:
        return [attempt for attempt, _ in self.imports(module)]

    def start(
        self, text: str, *command: object, train: str = TRAIN, **variables: object
    ) -> Command:
        script(self.dir, textwrap.dedent(text) + train)
        return Command(
            *(command or (_abi.command(), "run", "--", sys.executable, "train.py")),
            cwd=self.dir,
            PYTHONPATH=f"{self.site}:{os.environ['PYTHONPATH']}",
            IMPORTS=self.dir / "imports",
            **variables,
        )

    def crash(self, command: Command, preloaders: int = 1, code: int = 0) -> list[object]:
        """Once so many preloaders have imported `first`. Gives each attempt's result."""
        command.wait_for(lambda: self.attempts("first").count(0) >= preloaders)
        (self.dir / "go").touch()
        self.output = command.wait(code)
        lines = command.stdout.splitlines()
        return [json.loads(line[7:]) for line in lines if line.startswith("result ")]

    def preloader(self, command: Command) -> int:
        command.wait_for(lambda: 0 in self.attempts("first"))
        return next(pid for attempt, pid in self.imports("first") if attempt == 0)
