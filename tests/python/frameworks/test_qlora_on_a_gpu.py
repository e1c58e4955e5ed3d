"""A 4-bit base, LoRA, 8-bit Adam and TRL's SFTTrainer, through real faults."""

import importlib.util
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import drills
import pytest

SCRIPT = Path(__file__).with_name("qlora.py")
NEEDED = ("bitsandbytes", "cupy", "datasets", "peft", "psutil", "trl")
OFTEN = {"RELIGHT_SNAPSHOT_EVERY": "1", "RELIGHT_KEEP_EVERY": "5"}


def number(name: str, output: str) -> int:
    return int(re.findall(rf"{name} (\d+)", output)[0])


def digest(output: str) -> str:
    return str(re.findall(r"state digest (\w+)", output)[0])


def kill_everything_at_the_stall(command: list[str], dir: Path) -> None:
    import psutil

    drill = {"RELIGHT_INJECT": "illegal_address@7", **OFTEN}
    with subprocess.Popen(command, env=os.environ | drill, stdin=subprocess.DEVNULL) as started:
        awaited = [dir.with_name(f"{dir.name}.stall"), dir / "checkpoints/step-000000020"]
        while not all(path.exists() for path in awaited):
            assert started.poll() is None
            time.sleep(0.05)
        supervisor = psutil.Process(started.pid)
        processes = [supervisor, *supervisor.children(recursive=True)]
        for process in processes:  # Or one would see another die, and save.
            process.suspend()
        for process in processes:
            process.kill()


# bitsandbytes pages only the state of tensors with 100,000 elements or more.
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("bits", "optim", "rank"),
    [(4, "adamw_8bit", 16), (4, "paged_adamw_8bit", 64), (8, "paged_adamw_32bit", 64)],
)
def test_a_fine_tune_ends_with_the_undisturbed_adapter(
    tmp_path: Path, bits: int, optim: str, rank: int
) -> None:
    if missing := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        pytest.skip(f"it needs {', '.join(missing)}")
    base, dir = tmp_path / "base", tmp_path / "run"
    drills.output_of(sys.executable, SCRIPT, "--make", base, 1024, 4, cwd=tmp_path)

    def command(dir: Path, *mishaps: str) -> list[str]:
        words = [SCRIPT, base, dir, f"bits={bits}", f"optim={optim}", f"rank={rank}", *mishaps]
        return [sys.executable, *map(str, words)]

    with ThreadPoolExecutor(1) as pool:
        undisturbed = pool.submit(drills.output_of, *command(tmp_path / "calm"), cwd=tmp_path)
        disturbed = command(dir, "fault=14", "stall=22")
        kill_everything_at_the_stall(disturbed, dir)
        output = drills.output_of(*disturbed, cwd=tmp_path, **OFTEN)

    assert re.search(r"resumed at step 2[012] from the checkpoint", output)
    assert digest(output) == digest(undisturbed.result())
    faults = drills.faults_in(dir)
    found = [(fault["kind"], fault["tier"], fault["resumed_step"]) for fault in faults]
    assert found == [("context_fault", "device", 7), ("context_fault", "device", 14)]
    paged = number("paged tensors", output)
    assert paged == number("paged tensors", undisturbed.result())
    assert (paged > 0) == optim.startswith("paged")

    def size(folder: Path) -> int:
        return sum(path.stat().st_size for path in folder.iterdir())

    trained = number("trained bytes", output)
    sizes = [size(folder) for folder in sorted(dir.glob("checkpoints/step-*"))]
    frozen = [size(folder) for folder in dir.glob("frozen/*")]
    print(f"adapter and its optimizer state {trained}, checkpoints {sizes}, frozen {frozen}")
    assert len(sizes) >= 5 and max(sizes) <= 1.2 * trained
    assert len(frozen) == 1
