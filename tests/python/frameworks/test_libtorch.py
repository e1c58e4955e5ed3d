"""Compiling takes a quarter of a minute, so one program serves all cases."""

import os
import re
import sys
from pathlib import Path

import pytest
from commands import EXAMPLES, REPOSITORY, Command, digest_in, faults_in

from relight import _abi

pytestmark = pytest.mark.xdist_group("libtorch")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The example, with the programs of this folder behind it."""
    folder, example, lib = (
        tmp_path_factory.mktemp("libtorch"),
        EXAMPLES / "libtorch",
        _abi.prefix() / "lib",
    )
    torch = Command(sys.executable, example / "flags.py").wait().split()
    ours = [f"-I{REPOSITORY}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lrelight"]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O0", "-Wall", "-Wextra"]
    here = Path(__file__).parent
    sources = ["-include", example / "train.cpp", "-include", here / "new_ranks.cpp"]
    sources += ["-include", here / "data_loader.cpp", here / "tracked_twice.cpp"]
    Command(*compiler, *sources, *torch, *ours, "-o", "train", cwd=folder).wait()
    return folder / "train"


def faults_change_no_bit(program, device, optimizer, inject, undisturbed=1):
    def digest(name, **variables):
        command = [program, f"{device}-{optimizer}-{name}", device, optimizer]
        return digest_in(Command(*command, cwd=program.parent, **variables).wait())

    expected = {digest(number) for number in range(undisturbed)}
    assert len(expected) == 1, "two undisturbed runs differ"
    assert {digest("faulty", RELIGHT_INJECT=inject, RELIGHT_SNAPSHOT_EVERY="1")} == expected
    faults = faults_in(program.parent / f"{device}-{optimizer}-faulty")
    assert len(faults) == inject.count("@")
    assert all(fault["resumed_step"] > 0 for fault in faults)
    return faults


def test_the_example_ends_with_the_same_bits_with_every_optimizer(program):
    # In mid-epoch, at an epoch's start, and once the scheduler has counted to an odd number.
    inject = "illegal_address@5,kill@12,nan@17,illegal_instruction@40"
    faults_change_no_bit(program, "cpu", "adamw", inject, undisturbed=2)
    for optimizer in ("adam", "sgd", "rmsprop", "adagrad"):
        faults_change_no_bit(program, "cpu", optimizer, "illegal_address@29")


@pytest.mark.parametrize(("loop", "workers"), [("epochs", 0), ("epochs", 2), ("steps", 0)])
def test_a_loader_and_a_plateau_scheduler_resume_as_a_plain_loop(program, tmp_path, loop, workers):
    def digest(*words, **variables):
        variables |= {"LOADER_LOOP": loop, "WORKERS": workers}
        return digest_in(Command(*words, program, cwd=tmp_path, **variables).wait())

    # Within and beyond what the workers read ahead, at an epoch's last batch, and at its first.
    options = ["--snapshot-every=1", "--audit=30", "--inject=segv@10,segv@22,segv@31,segv@40"]
    assert digest(_abi.command(), "run", *options, "--") == digest(PLAIN=1)
    assert [fault["resumed_step"] > 0 for fault in faults_in(tmp_path / "run")] == [True] * 4


def test_a_name_may_be_tracked_again_only_for_the_same_object(program, tmp_path):
    said = Command(program, cwd=tmp_path, TRACK_TWICE=1).wait()
    assert "modules: 'net/weight' is tracked twice" in said
    assert "tensors: 'w' is tracked twice" in said
    assert "moved: accepted" in said


def test_a_new_rank_has_its_own_generators_seeded_anew(program, tmp_path):
    def draws(ranks):
        said = Command(_abi.command(), "run", "--", program, cwd=tmp_path, NEW_RANKS=ranks).wait()
        return sorted(re.findall(r"rank \d own (\d+) common (\d+)", said))

    [(own, common)] = draws(1)
    owns, commons = zip(*draws(3), strict=True)
    assert own in owns and len(set(owns)) == 3
    assert commons == (common,) * 3


@pytest.mark.gpu
def test_the_example_ends_with_the_same_bits_on_a_gpu(program):
    inject = "illegal_address@17,illegal_address@40"
    faults = faults_change_no_bit(program, "cuda", "adamw", inject, undisturbed=2)
    assert {(fault["kind"], fault["tier"]) for fault in faults} == {("context_fault", "device")}
