"""JAX, always in other processes: its threads would not survive this one's forks."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from commands import EXAMPLES, PROGRAMS, digest_in, python, run_tests_in, status

CPU = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
# Preallocated, as by default, but leaving room for the other tests.
GPU = {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_MEM_FRACTION": ".05"}
DEVICES = [pytest.param(CPU, id="cpu"), pytest.param(GPU, id="gpu", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_every_kind_of_state_resumes(tmp_path: Path, device: dict[str, str]) -> None:
    run_tests_in("test_jax_state.py", 8, tmp_path, **device)


@pytest.mark.parametrize("device", DEVICES)
def test_the_example_ends_with_the_same_bits(tmp_path: Path, device: dict[str, str]) -> None:
    def train(name: str, **variables: object) -> str:
        example = EXAMPLES / "jax/train.py"
        done = python(example, "--dir", name, cwd=tmp_path, **device, **variables)
        assert done.returncode == 0
        assert float(re.findall(r"test accuracy (\S+)", done.stdout)[0]) > 0.8
        return digest_in(done.stdout)

    with ThreadPoolExecutor(1) as pool:
        drill = {"RELIGHT_INJECT": "illegal_address@150", "RELIGHT_SNAPSHOT_EVERY": 7}
        drill["RELIGHT_KEEP_EVERY"] = 50  # A GPU may get there before a snapshot has room.
        faulted = pool.submit(train, "faulted", **drill)
        first = train("first")
    assert faulted.result() == first, f"a second undisturbed run gives {train('second')}"
    (fault,) = status(tmp_path / "faulted")["faults"]
    assert fault["kind"] == ("crash" if device is CPU else "context_fault")
    assert 0 < fault["resumed_step"] <= 150


@pytest.mark.parametrize(
    ("device", "mode"),
    [
        pytest.param(CPU, "donate", id="cpu"),
        *[pytest.param(GPU, mode, id=mode, marks=pytest.mark.gpu) for mode in ("donate", "free")],
    ],
)
def test_xla_never_writes_what_a_snapshot_reads(
    tmp_path: Path, device: dict[str, str], mode: str
) -> None:
    def race(name: str, **variables: object) -> str:
        size = 1 << (14 if device is CPU else 23)
        done = python(
            PROGRAMS / "jax_race.py", name, mode, size, cwd=tmp_path, **device, **variables
        )
        assert done.returncode == 0
        return done.stdout

    faults = [200] if device is CPU else [150, 250]
    drill = ",".join(f"illegal_address@{at}" for at in faults)
    measures = device is GPU and mode == "donate"
    with ThreadPoolExecutor(1) as pool:
        undisturbed = pool.map(race, ["fresh"] if measures else [])
        said = race("faulted", RELIGHT_INJECT=drill)
    assert said.count("checked step") == len(faults) + 1
    if device is GPU:
        assert "device" in [fault["tier"] for fault in status(tmp_path / "faulted")["faults"]]
    if measures:
        resumed, fresh = (int(text.split("peak bytes")[1]) for text in (said, *undisturbed))
        assert resumed <= fresh + (64 << 20)  # The state takes 256 MB. Transfers in flight vary.
