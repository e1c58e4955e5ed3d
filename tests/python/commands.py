"""Starts programs, and reads what they leave. It imports no framework, since that takes seconds."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

import relight
from relight import _abi

REPOSITORY = Path(__file__).resolve().parents[2]
EXAMPLES = REPOSITORY / "examples"
PROGRAMS = Path(__file__).with_name("programs")
MISUSE, MISMATCH, STOPPED, ENVIRONMENT = 64, 65, 75, 78


class Command:
    """Runs in a session of its own, with `variables` added to its environment."""

    def __init__(self, *words: object, cwd: Path | None = None, **variables: object) -> None:
        self._logs = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(word) for word in words],
            cwd=cwd,
            env=os.environ | {"PYTHONUNBUFFERED": ""} | {k: str(v) for k, v in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=self._logs[0],
            stderr=self._logs[1],
            start_new_session=True,
        )

    def finish(self) -> "Command":
        try:
            self.returncode = self.process.wait(600)
        finally:
            self.process.kill()
            for log in self._logs:
                log.seek(0)
            self.stdout, self.stderr = (log.read() for log in self._logs)
            print(f"$ {self.process.args}\n{self.stdout}{self.stderr}exit {self.process.wait()}")
        return self

    def wait(self, code: int | None = 0) -> str:
        """All its output, once it has exited with `code`."""
        assert self.finish().returncode == code
        return self.stdout + self.stderr

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 600
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                self.wait(code=None)
            time.sleep(0.02)

    def kill_everything(self) -> str:
        """As a machine's crash would. Gives its output."""
        import psutil

        supervisor = psutil.Process(self.process.pid)
        processes = [supervisor, *supervisor.children(recursive=True)]
        for end in ("suspend", "kill"):  # Or one would see another die, and save.
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    getattr(process, end)()
        output = self.wait(-9)
        while any(map(_is_alive, processes)):
            time.sleep(0.02)
        return output


def _is_alive(process: Any) -> bool:
    with contextlib.suppress(sys.modules["psutil"].NoSuchProcess):
        return bool(process.status() != "zombie")
    return False


def protected(*arguments: object, cwd: Path, options: str = "", **variables: object) -> Command:
    """`relight run OPTIONS -- python ARGUMENTS`."""
    words = ["run", *options.split(), "--", sys.executable, *arguments]
    return Command(_abi.command(), *words, cwd=cwd, **variables)


def start(*command: object, cwd: Path, **variables: object) -> Command:
    return Command(*command, cwd=cwd, **variables).finish()


def python(*arguments: object, cwd: Path, **variables: object) -> Command:
    return start(sys.executable, *arguments, cwd=cwd, **variables)


def script(dir: Path, text: str) -> str:
    (dir / "train.py").write_text("import relight\n" + textwrap.dedent(text))
    return "train.py"


def run_tests_in(program: str, count: int, dir: Path, **variables: object) -> None:
    """They share one new process, since their framework's threads would not survive a fork."""
    command = ["-m", "pytest", "-q", "--basetemp", dir / "cases", PROGRAMS / program]
    done = python(*command, cwd=dir, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **variables)
    assert done.returncode == 0 and f"{count} passed" in done.stdout


def status(dir: Path) -> Any:
    return json.loads(start(_abi.command(), "status", "--json", dir, cwd=dir).stdout)


def faults_in(dir: Path) -> list[dict[str, Any]]:
    run = status(dir)
    assert run["state"] == "finished"
    return run["faults"]


def digest_in(output: str) -> str:
    [digest] = re.findall(r"state digest (\w+)", output)
    return digest


@contextlib.contextmanager
def refused(exit_code: int, naming: str | None = None) -> Iterator[None]:
    with pytest.raises(relight.Error, match=naming) as refusal:
        yield
    assert refusal.value.exit_code == exit_code, refusal.value
