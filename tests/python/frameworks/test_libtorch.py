"""Compiling takes a quarter of a minute, so each case does all that it can with one program."""

import os
import sys

import drills
import pytest

from relight import _abi

EXAMPLE = drills.REPOSITORY / "examples/libtorch"


def build(folder, source=EXAMPLE / "train.cpp"):
    torch = drills.output_of(sys.executable, EXAMPLE / "flags.py", cwd=folder).split()
    lib = _abi.prefix() / "lib"
    ours = [f"-I{drills.REPOSITORY}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lrelight"]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O0", "-Wall", "-Wextra"]
    drills.output_of(*compiler, source, *torch, *ours, "-o", "train", cwd=folder)
    return folder / "train"


def faults_change_no_bit(program, device, optimizer, inject, undisturbed=1):
    def digest(name, **variables):
        command = [program, f"{optimizer}-{name}", device, optimizer]
        return drills.digest_of(*command, cwd=program.parent, **variables)

    expected = {digest(number) for number in range(undisturbed)}
    assert len(expected) == 1, "two undisturbed runs differ"
    assert {digest("faulty", RELIGHT_INJECT=inject, RELIGHT_SNAPSHOT_EVERY="1")} == expected
    faults = drills.faults_in(program.parent / f"{optimizer}-faulty")
    assert len(faults) == inject.count("@")
    assert all(fault["resumed_step"] > 0 for fault in faults)
    return faults


def test_the_example_ends_with_the_same_bits_with_every_optimizer(tmp_path):
    program = build(tmp_path)
    # In mid-epoch, at an epoch's start, and once the scheduler has counted to an odd number.
    inject = "illegal_address@5,kill@12,nan@17,illegal_instruction@40"
    faults_change_no_bit(program, "cpu", "adamw", inject, undisturbed=2)
    for optimizer in ("adam", "sgd", "rmsprop", "adagrad"):
        faults_change_no_bit(program, "cpu", optimizer, "illegal_address@29")


def test_a_name_may_be_tracked_again_only_for_the_same_object(tmp_path):
    program = build(tmp_path, drills.REPOSITORY / "tests/python/frameworks/tracked_twice.cpp")
    said = drills.output_of(program, cwd=tmp_path)
    assert "modules: 'net/weight' is tracked twice" in said
    assert "tensors: 'w' is tracked twice" in said
    assert "moved: accepted" in said


@pytest.mark.gpu
def test_the_example_ends_with_the_same_bits_on_a_gpu(tmp_path):
    inject = "illegal_address@17,illegal_address@40"
    faults = faults_change_no_bit(build(tmp_path), "cuda", "adamw", inject, undisturbed=2)
    assert {(fault["kind"], fault["tier"]) for fault in faults} == {("context_fault", "device")}
