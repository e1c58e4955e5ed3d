"""Python trainers under a real supervisor, with real faults."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import REPOSITORY, python, script, start, status

from relight import _abi

EXAMPLE = [REPOSITORY / "examples/pytorch/train.py", "--epochs", 3, "--passages", 160]


def example(dir: Path, name: str, device: str, **variables: object) -> str:
    done = python(*EXAMPLE, "--dir", name, "--device", device, cwd=dir, **variables)
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("state digest ")
    return done.stdout.splitlines()[-1]


def test_the_example_ends_with_the_same_bits_after_faults(tmp_path: Path) -> None:
    expected = example(tmp_path, "first", "cpu")
    # An epoch has nine batches, and gradients are pending before an odd one.
    # Its random_split is unseeded: drawn anew, it would change the digest.
    faults = {"RELIGHT_INJECT": "illegal_address@13", "RELIGHT_SNAPSHOT_EVERY": 1}
    assert example(tmp_path, "faulted", "cpu", **faults) == expected, (
        f"a second undisturbed run gives {example(tmp_path, 'second', 'cpu')}"
    )
    (fault,) = status(tmp_path / "faulted")["faults"]
    assert (fault["step"], fault["resumed_step"], fault["tier"]) == (13, 13, "host")


@pytest.mark.gpu
def test_two_undisturbed_runs_of_the_example_agree_on_a_gpu(tmp_path: Path) -> None:
    assert example(tmp_path, "first", "cuda") == example(tmp_path, "second", "cuda")


@pytest.mark.gpu
def test_the_example_survives_an_illegal_access_on_a_gpu(tmp_path: Path) -> None:
    expected = example(tmp_path, "undisturbed", "cuda")
    faults = {"RELIGHT_INJECT": "illegal_address@13", "RELIGHT_SNAPSHOT_EVERY": 1}
    assert example(tmp_path, "faulted", "cuda", **faults) == expected
    (fault,) = status(tmp_path / "faulted")["faults"]
    assert (fault["kind"], fault["step"], fault["tier"]) == ("context_fault", 13, "device")


STREAMING = """
    import os, urllib.error
    relight.supervise()
    totals = {"sum": 0}
    with relight.Run("run", totals=totals) as run:
        for step in run.steps(9):
            attempt = os.environ["RELIGHT_ATTEMPT"]
            if (attempt, step) == ("1", 3):
                raise urllib.error.HTTPError("address", 502, "Bad Gateway", {}, None)
            if (attempt, step) == ("2", 6):
                raise ConnectionResetError(104, "Connection reset by peer")
            totals["sum"] += step
    print(totals["sum"])
"""


def test_a_networks_errors_in_the_loop_are_waited_out(tmp_path: Path) -> None:
    assert python(script(tmp_path, STREAMING), cwd=tmp_path).stdout == "36\n"
    faults = status(tmp_path / "run")["faults"]
    assert [(fault["kind"], fault["step"]) for fault in faults] == [("storage", 3), ("storage", 6)]


# The worker waits until the standby has rehearsed, and then faults by itself.
REHEARSED = """
    import os, sys, time
    relight.supervise()
    import torch
    device, faulty = sys.argv[1], len(sys.argv) > 2
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout()).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=device == "cuda")

    def train_step():
        optimizer.zero_grad()
        model(torch.randn(4, 8, device=device)).square().mean().backward()
        optimizer.step()

    def fault():
        view = torch.empty(0, device=device)
        wild = torch._C._construct_storage_from_data_pointer(4096, view.device, 4096)
        view.set_(wild, 0, (1024,), (1,)).add_(1)
        torch.cuda.synchronize()

    options = {"standby": faulty, "snapshot_every": 1, "hang_timeout": 0}
    with relight.Run("run", model=model, optimizer=optimizer, options=options) as run:
        was_standby = relight.is_standby()
        if was_standby:
            train_step()
            open("rehearsed", "w").close()
        for step in run.steps(400):
            if faulty and os.environ["RELIGHT_ATTEMPT"] == "1" and not was_standby and step > 10:
                if os.path.exists("rehearsed"):
                    time.sleep(0.3)
                    fault()
                time.sleep(0.5)
            train_step()
        print(was_standby, run.digest())
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_rehearsed_standby_takes_over_with_the_same_bits(tmp_path: Path, device: str) -> None:
    name = script(tmp_path, REHEARSED)
    undisturbed = python(name, device, cwd=tmp_path, RELIGHT_DIR="undisturbed").stdout.split()
    faulted = python(name, device, "fault", cwd=tmp_path).stdout.split()
    assert faulted == ["True", undisturbed[1]]
    (fault,) = status(tmp_path / "run")["faults"]
    assert fault["kind"] == {"cpu": "crash", "cuda": "context_fault"}[device]


def test_every_attempt_draws_the_same_before_its_loop(tmp_path: Path) -> None:
    text = """
        import random
        relight.supervise()
        import numpy as np
        print(random.random(), np.random.permutation(9), list(set("abcdefgh")))
        weights = np.zeros(3)
        with relight.Run("run", weights=weights, options={"snapshot_every": 1}) as run:
            for step in run.steps(9):
                weights += 1
        print(weights)
    """
    done = python(script(tmp_path, text), cwd=tmp_path, RELIGHT_INJECT="kill@2,nan@5")
    *drawn, weights = done.stdout.splitlines()  # Though the first was killed, its line is there.
    assert (len(drawn), len(set(drawn)), weights) == (3, 1, "[9. 9. 9.]")
    assert [fault["kind"] for fault in status(tmp_path / "run")["faults"]] == [
        "killed",
        "non_finite",
    ]


def test_an_ordinary_bug_shows_its_traceback_and_is_not_restarted(tmp_path: Path) -> None:
    text = """
        with relight.Run("run") as run:
            for step in run.steps(9):
                print(step)
                1 / (2 - step)
    """
    done = start(_abi.command(), "run", "--", sys.executable, script(tmp_path, text), cwd=tmp_path)
    assert (done.returncode, done.stdout.split()) == (1, ["0", "1", "2"])
    assert "1 / (2 - step)" in done.stderr and "ZeroDivisionError" in done.stderr
    assert status(tmp_path / "run")["restarts"] == 0


def test_an_uncaught_error_gives_its_exit_code(tmp_path: Path) -> None:
    done = python("-c", "import relight; relight.supervise(); relight.Run('r', x=1)", cwd=tmp_path)
    assert done.returncode == 64 and "run.state.x" in done.stderr


def test_a_skipped_step_leaves_out_its_batch(tmp_path: Path) -> None:
    text = """
        relight.supervise()
        with relight.Run("run", options={"skip_budget": 1, "snapshot_every": 1}) as run:
            run.state.seen = ""
            run.on_skip(lambda step: setattr(run.state, "seen", run.state.seen + "-"))
            for epoch in run.epochs(2):
                for letter in run.batches(iter("abc")):
                    run.state.seen += letter
        print(run.state.seen)
    """
    assert (
        python(script(tmp_path, text), cwd=tmp_path, RELIGHT_INJECT="segv@4!").stdout == "abca-c\n"
    )


def test_a_spawned_child_may_import_the_script_again(tmp_path: Path) -> None:
    text = """
        import multiprocessing
        relight.supervise()
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool, relight.Run("run") as run:
                print([pool.apply(abs, (-step,)) for step in run.steps(2)])
    """
    assert python(script(tmp_path, text), cwd=tmp_path).stdout == "[0, 1]\n"


def test_ctrl_c_saves_and_skips_the_code_after_the_loop(tmp_path: Path) -> None:
    text = """
        relight.supervise()
        with relight.Run("run") as run:
            for run.state.last in run.steps():
                if run.step == 3:
                    print("training")
        print("published")
    """
    command = [sys.executable, script(tmp_path, text)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as trainer:
        assert trainer.stdout.readline() == "training\n"
        trainer.send_signal(signal.SIGINT)
        assert (trainer.stdout.read(), trainer.wait()) == ("", 130)
    assert status(tmp_path / "run")["checkpoints"][-1] >= 4


def test_importing_the_package_imports_no_framework(tmp_path: Path) -> None:
    text = """
        import sys
        with relight.Run("run", history=[]) as run:
            list(run.steps(2))
        relight.load("run")
        print({"numpy", "torch", "jax"} & set(sys.modules))
    """
    assert python(script(tmp_path, text), cwd=tmp_path).stdout == "set()\n"


# PyTorch raises wherever the host would wait for the GPU.
FRUGAL = """
    relight.supervise()
    import torch
    from torch import nn
    with torch.cuda.stream(torch.cuda.Stream()):
        model = nn.Sequential(nn.Linear(4096, 4096), nn.Dropout(), nn.Linear(4096, 4096)).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scaler = torch.amp.GradScaler("cuda")
        state = {"model": model, "optimizer": optimizer, "scaler": scaler}
        with relight.Run("run", options={"snapshot_every": 1}, **state) as run:
            torch.cuda.set_sync_debug_mode("error")
            for step in run.steps(20):
                optimizer.zero_grad()
                scaler.scale(model(torch.randn(8, 4096, device="cuda")).square().mean()).backward()
                torch.cuda.set_sync_debug_mode("default")
                scaler.step(optimizer)
                scaler.update()
                torch.cuda.set_sync_debug_mode("error")
            torch.cuda.set_sync_debug_mode("default")
            print(run.digest(), torch.cuda.max_memory_allocated())
"""


@pytest.mark.gpu
def test_on_a_side_stream_nothing_waits_and_a_resume_takes_no_more_memory(tmp_path: Path) -> None:
    name = script(tmp_path, FRUGAL)
    digest, peak = python(name, cwd=tmp_path, RELIGHT_DIR="undisturbed").stdout.split()
    resumed = python(name, cwd=tmp_path, RELIGHT_INJECT="illegal_address@10").stdout.split()
    assert status(tmp_path / "run")["restarts"] == 1
    assert resumed[0] == digest
    assert int(resumed[1]) <= int(peak) + (4 << 20)  # One weight matrix takes 64 MiB.


@pytest.mark.gpu
def test_an_audit_undoes_a_flipped_bit_in_the_example_on_a_gpu(tmp_path: Path) -> None:
    expected = example(tmp_path, "undisturbed", "cuda")
    faults = {"RELIGHT_INJECT": "flip@0,flip@13", "RELIGHT_AUDIT": 100}
    assert example(tmp_path, "audited", "cuda", **faults) == expected
    found = [(fault["kind"], fault["step"]) for fault in status(tmp_path / "audited")["faults"]]
    assert found == [("corruption", 0), ("corruption", 13)]
