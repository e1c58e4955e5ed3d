"""A hang and a crash name the user's line. A debugger's prompt is no hang."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import Any

import pytest
from commands import Command, faults_in, protected, python, script, status

from relight import _abi

HANGS = "--dir run --hang-timeout 1.5"


def line_of(dir: Path, mark: str) -> str:
    lines = (dir / "train.py").read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}")]
    return f"train.py:{number} in "


def plain_script(dir: Path, text: str) -> None:
    (dir / "train.py").write_text(textwrap.dedent(text))


def only_fault(dir: Path) -> Any:
    [fault] = status(dir / "run")["faults"]
    return fault


def test_a_hung_step_and_a_crash_in_the_restart_are_named(tmp_path: Path) -> None:
    text = """
        relight.supervise()
        import ctypes, os, queue, threading
        def fetch(token):
            queue.Queue().get()  # Hangs
        def idle():
            threading.Event().wait()
        threading.Thread(target=idle, daemon=True).start()
        attempt = os.environ["RELIGHT_ATTEMPT"]
        with relight.Run("run", total=[0]) as run:
            for step in run.steps(20):
                if (attempt, step) == ("1", 5):
                    fetch("a secret")
                if (attempt, step) == ("2", 15):
                    ctypes.string_at(0)  # Crashes
    """
    output = python(script(tmp_path, text), cwd=tmp_path, RELIGHT_HANG_TIMEOUT=1.5).wait()
    hang, crash = faults_in(tmp_path / "run")
    assert (hang["kind"], hang["step"]) == ("hang", 5)
    assert hang["place"] == line_of(tmp_path, "Hangs") + "fetch, calling get"
    assert hang["place"] in output
    stacks = Path(hang["stacks_file"]).read_text()
    assert " in idle" in stacks and "Native thread" in stacks and "secret" not in stacks
    assert (crash["kind"], crash["error"]) == ("crash", "it was killed by SIGSEGV")
    assert crash["place"].startswith(line_of(tmp_path, "Crashes"))
    assert "Native thread" in Path(crash["stacks_file"]).read_text()
    assert "Fatal Python error" not in output


def test_of_a_scripts_ranks_the_one_elsewhere_is_named_and_nothing_goes_on(tmp_path: Path) -> None:
    text = """
        import ctypes, os, time
        print("waits", flush=True)
        if os.environ["RANK"] == "1":
            ctypes.CDLL(None).pause()  # Apart
        else:
            time.sleep(600)  # Together
        open("went on", "w").close()
    """
    plain_script(tmp_path, text)
    ranks = f"for r in 0 1 2; do (RANK=$r {sys.executable} train.py; touch 'went on') & done; wait"
    Command(_abi.command(), "run", *HANGS.split(), "--", "sh", "-c", ranks, cwd=tmp_path).finish()
    fault = only_fault(tmp_path)
    assert (fault["kind"], fault["rank"]) == ("hang", 1)
    apart, together = (line_of(tmp_path, mark) + "<module>" for mark in ("Apart", "Together"))
    assert fault["place"] == f"{apart} (rank 1); {together} (ranks 0, 2)"
    assert not (tmp_path / "went on").exists()


def test_a_hang_is_followed_into_the_child_that_is_waited_for(tmp_path: Path) -> None:
    text = """
        import multiprocessing, time
        def train():
            print("waits", flush=True)
            time.sleep(600)  # Hangs
        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
    """
    plain_script(tmp_path, text)
    protected("train.py", cwd=tmp_path, options=HANGS).finish()
    assert only_fault(tmp_path)["place"] == line_of(tmp_path, "Hangs") + "train"


@pytest.mark.parametrize("has_own", [False, True])
def test_a_crash_behind_a_wrapper_is_named_whoever_has_the_fault_handler(
    tmp_path: Path, has_own: bool
) -> None:
    text = f"""
        import faulthandler, os
        assert not faulthandler.is_enabled()
        if {has_own}:
            faulthandler.enable()
            assert faulthandler.is_enabled()
        os.abort()  # Crashes
    """
    plain_script(tmp_path, text)
    words = ["run", "--dir", "run", "--", "sh", "-c", f"RANK=3 {sys.executable} train.py; exit $?"]
    output = Command(_abi.command(), *words, cwd=tmp_path).wait(134)
    assert ("Fatal Python error" in output) == has_own
    fault = only_fault(tmp_path)
    assert (fault["kind"], fault["place"]) == ("crash", line_of(tmp_path, "Crashes") + "<module>")
    assert has_own or fault["rank"] == 3


def test_a_debuggers_prompt_is_no_hang_but_what_follows_may_be(tmp_path: Path) -> None:
    text = """
        relight.supervise()
        import os, time
        with relight.Run("run", total=[0]) as run:
            for step in run.steps(10):
                if step == 5 and os.environ["RELIGHT_ATTEMPT"] == "1":
                    breakpoint()
                    time.sleep(600)  # Hangs
    """
    with subprocess.Popen(
        [sys.executable, script(tmp_path, text)],
        env=os.environ | {"RELIGHT_HANG_TIMEOUT": "1"},
        cwd=tmp_path,
        text=True,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as command:
        assert command.stderr and any("in a debugger" in line for line in command.stderr)
        time.sleep(1.5)
        assert status(tmp_path / "run")["faults"] == []
        command.communicate("continue\n")
    assert only_fault(tmp_path)["place"] == line_of(tmp_path, "Hangs") + "<module>"


@pytest.mark.gpu
def test_a_hung_kernel_is_named_by_the_line_that_waits_for_it_alone(tmp_path: Path) -> None:
    text = """
        relight.supervise()
        import os, torch
        weight = torch.zeros(4, device="cuda")
        torch.cuda._sleep(1)  # Or its loading might be what is waited for.
        weight.add_(0).sum().item()
        with relight.Run("run", weight=weight) as run:
            for step in run.steps(10):
                if step == 5 and os.environ["RELIGHT_ATTEMPT"] == "1":
                    torch.cuda._sleep(18_000_000_000)  # Cycles: 9 to 18 seconds.
                weight.add_(1).sum().item()  # Waits
    """
    python(script(tmp_path, text), cwd=tmp_path, RELIGHT_HANG_TIMEOUT=3).wait()
    [fault] = faults_in(tmp_path / "run")
    assert (fault["kind"], fault["step"]) == ("hang", 5)
    assert fault["place"].startswith(line_of(tmp_path, "Waits"))
    assert "libcuda.so" in Path(fault["stacks_file"]).read_text()
