"""Under a debugger or a profiler, a program that asks for a supervisor runs in place."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from commands import MISUSE, REPOSITORY, STOPPED, Command, python, script, start

from relight import _abi

PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "relight/relight.h"
int main(int argc, char** argv) {
  const int code = relight_supervise(argc, argv);
  if (code != 0) return fputs(relight_last_error(), stderr), code;
  puts(getenv("RELIGHT_SOCKET") ? "a worker" : "alone");
}
"""
# Traces its child and passes every signal on, under whatever name it is copied to.
TRACER = r"""
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char** argv) {
  const int child = fork();
  if (child == 0) return ptrace(PTRACE_TRACEME, 0, 0, 0) ? 99 : execv(argv[1], argv + 1);
  int status;
  while (waitpid(child, &status, 0) > 0 && WIFSTOPPED(status))
    ptrace(PTRACE_CONT, child, 0, WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status));
  return WEXITSTATUS(status);
}
"""
SCRIPT = """
    import random
    relight.supervise()
    drawn = random.random()
    with relight.Run("run") as run:
        list(run.steps(4))
    print("drew", drawn)
"""


def build(folder: Path, name: str, source: str) -> Path:
    lib = _abi.prefix() / "lib"
    (folder / "source.c").write_text(source)
    flags = [f"-I{REPOSITORY}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lrelight"]
    Command(os.environ.get("CC", "cc"), "source.c", *flags, "-o", name, cwd=folder).wait()
    return folder / name


def test_only_a_known_tool_or_the_variable_costs_a_program_its_supervisor(tmp_path: Path) -> None:
    program, gdb = build(tmp_path, "program", PROGRAM), build(tmp_path, "cuda-gdb", TRACER)
    sandbox = shutil.copy(gdb, tmp_path / "proot")
    nsys = {"NSYS_PROFILING_SESSION_ID": 1}
    for words, variables, out, said in [
        ([], {"CUDA_INJECTION64_PATH": "monitor.so"}, "a worker", ""),
        ([], {"RELIGHT_SUPERVISE": "off"}, "alone", "RELIGHT_SUPERVISE is off"),
        ([], nsys, "alone", "under nsys"),
        ([], nsys | {"RELIGHT_SUPERVISE": 1}, "a worker", ""),
        ([_abi.command(), "run", "--"], nsys | {"RELIGHT_SUPERVISE": 0}, "a worker", ""),
        ([gdb], {}, "alone", "under cuda-gdb"),
        ([sandbox], {}, "a worker", "proot traces"),
    ]:
        done = start(*words, program, cwd=tmp_path, **variables)
        assert (done.returncode, done.stdout.strip()) == (0, out)
        assert said in done.stderr and ("in place" in done.stderr) == (out == "alone")
    assert "cannot be 'maybe'" in Command(program, RELIGHT_SUPERVISE="maybe").wait(MISUSE)


def test_a_script_resumes_in_place_with_its_runs_seed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("_RELIGHT_SEED")
    name = script(tmp_path, SCRIPT)
    assert python(name, cwd=tmp_path, RELIGHT_STOP_AT_STEP=2).returncode == STOPPED
    said = Command(sys.executable, "-m", "cProfile", "-o", "profile", name, cwd=tmp_path).wait()
    assert "under cProfile" in said and "resumed at step 2" in said and "no supervisor" not in said
    assert (tmp_path / "profile").exists()
    [drew] = re.findall("drew .*", said)
    assert drew in Command(sys.executable, name, cwd=tmp_path).wait()

    pdb = ["-m", "pdb", "-c", "break 7", "-c", "continue", "-c", "p 'stopped', drawn", "-c", "quit"]
    said = Command(sys.executable, *pdb, name, cwd=tmp_path, RELIGHT_FRESH=1).wait()
    assert "under pdb" in said and "('stopped', 0." in said and drew not in said


def test_the_children_of_a_script_in_place_start_no_supervisor(tmp_path: Path) -> None:
    text = """
        import os, random, subprocess, sys
        relight.supervise()
        print(random.random(), "RELIGHT_SOCKET" in os.environ)
        if len(sys.argv) == 1:
            del os.environ["RELIGHT_SUPERVISE"]
            subprocess.run([sys.executable, __file__, "child"])
    """
    parent, child = python(
        script(tmp_path, text), cwd=tmp_path, RELIGHT_SUPERVISE=0
    ).stdout.splitlines()
    assert parent == child and child.endswith("False")
