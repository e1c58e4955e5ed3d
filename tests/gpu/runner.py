"""Makes each GPU case an item for pytest. `tools/gpu.sh run` starts it among the unpacked files.

A case has a process of its own, because a fault spoils CUDA for the rest of that process.
"""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
# These train a real model, load a framework or are diagnosed.
SLOW = re.compile(r"^tests/(examples|python|ranks)|Framework|ReturningFault")
WITHOUT_FAULTS = [
    "tests/include:StreamOnGpu.*-*IllegalAccess",
    "tests/examples:ExampleOnGpu.GradientsMatchThoseOfTheCpu",
    "tests/gpu:Gpu.AnErrorThatLeavesTheContextHealthyReachesTheCaller",
    "tests/gpu:Gpu.ACheckpointMovesToTheCpuAndBack",
    "tests/gpu:StopSave.SigtermSavesAtTheNextStep",
]
# Some cases make calls fail on purpose, so only the kernels' errors count.
SANITIZER = "compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 99"


def chosen_cases() -> list[str]:
    names = Path("python-cases.txt").read_text().splitlines()
    for program in sorted(Path("tests").rglob("gpu_test")):
        listed = subprocess.check_output([program, "--gtest_list_tests"], text=True)
        for suite, cases in re.findall(r"^(\S+\.)(?: .*)?\n((?:  .*\n)+)", listed, re.MULTILINE):
            names += [f"{program.parent}:{suite}{case.split()[0]}" for case in cases.splitlines()]
    names = [name for name in names if re.search(os.environ["GPU_PATTERN"], name)]
    assert names, "no test case matches"
    # xdist gives each worker two at first, and no slow case should wait behind another.
    pairs = itertools.zip_longest(
        filter(SLOW.search, names), itertools.filterfalse(SLOW.search, names)
    )
    return [name for pair in pairs for name in pair if name]


def stacks_of(process: psutil.Process) -> str:
    words = ["timeout", "-sKILL", "5", "cuda-gdb", "-batch", "-ex", "thread apply all bt 14", "-p"]
    shown = subprocess.run([*words, str(process.pid)], capture_output=True, text=True, check=False)
    return "\n".join(
        [str(process), *re.findall(r"^(?:#|Thread).{,200}", shown.stdout, re.MULTILINE)]
    )


def run(name: str, folder: Path, seconds: float, prefix: str = "") -> tuple[int, str]:
    """Gives the exit code and the output, which also goes to tests.log."""
    if ".py::" in name:
        words = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={folder}/t", name]
    else:
        words = [*prefix.split(), *name.replace(":", "/gpu_test --gtest_filter=", 1).split()]
    began, stacks = time.monotonic(), []
    with (folder / "output").open("w") as output:
        process = psutil.Popen(
            words,
            cwd=CHECKOUT if ".py::" in name else None,
            env=os.environ | {"TEST_TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    if psutil.wait_procs([process], seconds)[1]:
        below = process.children(recursive=True)
        stacks = [f"still running after {seconds} s", *map(stacks_of, below)]
        # Its children first: it then fails by itself, and prints what they wrote.
        for victims in (below, [process]):
            for victim in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.kill()
            psutil.wait_procs([process], 3)
    said = "\n".join([*stacks, (folder / "output").read_text(errors="replace")])
    shutil.rmtree(folder, ignore_errors=True)
    code = 124 if stacks else process.returncode
    with Path(os.environ["OUT"], "tests.log").open("a") as log:
        log.write(f"\n======== exit {code}, {time.monotonic() - began:.0f} s: {name}\n{said}")
    return code, said


def complaint(said: str) -> str:
    first = re.search(r"^(.*: Failure|E  .*|still running.*)(\n.*){,5}", said, re.MULTILINE)
    last_words = re.findall(r"^relight:.*", said, re.MULTILINE)[-3:]
    return "\n".join([first[0][:600] if first else said[-600:], *last_words])


@pytest.mark.parametrize("name", chosen_cases())
def test_case(name, tmp_path):
    if time.time() > int(os.environ["GPU_DEADLINE"]):
        pytest.fail("not run: the time for the tests is over", pytrace=False)
    # These import a trainer's framework several times.
    factor = 9 if re.search("qlora|kill_of_everything", name) else 3 if SLOW.search(name) else 1
    code, said = run(name, tmp_path, factor * int(os.environ["GPU_CASE_SECONDS"]))
    if code == 0 and re.search(r"^(\[  SKIPPED \]|1 skipped)", said, re.MULTILINE):
        pytest.skip(name)
    if code != 0 or not re.search(r"^(\[       OK \]|1 passed)", said, re.MULTILINE):
        pytest.fail(complaint(said), pytrace=False)


@pytest.mark.parametrize("name", WITHOUT_FAULTS)
def test_the_sanitizer_finds_nothing(name, tmp_path):
    code, said = run(name, tmp_path, 120, SANITIZER)
    assert code == 0 and "[       OK ]" in said and "ERROR SUMMARY: 0 errors" in said, said[-2000:]


def test_the_sanitizer_at_its_defaults_finds_nothing_in_a_trainer(tmp_path):
    words = ["compute-sanitizer", "tests/trainer/trainer_cuda", "steps=20", f"dir={tmp_path}/run"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True)
    assert "runs in place" in done.stderr
    assert "digest" in done.stdout and "ERROR SUMMARY: 0 errors" in done.stdout, done.stdout[:2000]


def test_the_sanitizer_sees_into_a_worker(tmp_path):
    _, said = run("tests/gpu:Injection.IllegalAddress", tmp_path, 120, SANITIZER)
    assert "Invalid __global__" in said
