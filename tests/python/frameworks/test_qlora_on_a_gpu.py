"""A 4-bit base, LoRA, 8-bit Adam and TRL's SFTTrainer, through real faults."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest
from commands import Command, digest_in, faults_in

SCRIPT = Path(__file__).with_name("qlora.py")
NEEDED = ("bitsandbytes", "cupy", "datasets", "peft", "psutil", "trl")
OFTEN = {"RELIGHT_SNAPSHOT_EVERY": "1", "RELIGHT_KEEP_EVERY": "5"}


def number(name: str, output: str) -> int:
    return int(re.findall(rf"{name} (\d+)", output)[0])


def kill_everything_at_the_stall(command: list[str], dir: Path) -> None:
    import psutil

    started = Command(*command, RELIGHT_INJECT="illegal_address@7", **OFTEN)
    started.wait_for(dir.with_name(f"{dir.name}.stall").exists)
    started.wait_for((dir / "checkpoints/step-000000020").exists)
    supervisor = psutil.Process(started.process.pid)
    processes = [supervisor, *supervisor.children(recursive=True)]
    for process in processes:  # Or one would see another die, and save.
        process.suspend()
    for process in processes:
        process.kill()
    started.finish()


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
    Command(sys.executable, SCRIPT, "--make", base, 1024, 4, cwd=tmp_path).wait()

    def command(dir: Path, *faults: str) -> list[str]:
        words = [SCRIPT, base, dir, f"bits={bits}", f"optim={optim}", f"rank={rank}", *faults]
        return [sys.executable, *map(str, words)]

    calm = Command(*command(tmp_path / "calm"), cwd=tmp_path)
    disturbed = command(dir, "fault=14", "stall=22")
    kill_everything_at_the_stall(disturbed, dir)
    output, undisturbed = Command(*disturbed, cwd=tmp_path, **OFTEN).wait(), calm.wait()

    assert re.search(r"resumed at step 2[012] from the checkpoint", output)
    assert digest_in(output) == digest_in(undisturbed)
    faults = faults_in(dir)
    found = [(fault["kind"], fault["tier"], fault["resumed_step"]) for fault in faults]
    assert found == [("context_fault", "device", 7), ("context_fault", "device", 14)]
    paged = number("paged tensors", output)
    assert paged == number("paged tensors", undisturbed)
    assert (paged > 0) == optim.startswith("paged")

    def size(folder: Path) -> int:
        return sum(path.stat().st_size for path in folder.iterdir())

    trained = number("trained bytes", output)
    sizes = [size(folder) for folder in sorted(dir.glob("checkpoints/step-*"))]
    frozen = [size(folder) for folder in dir.glob("frozen/*")]
    print(f"adapter and its optimizer state {trained}, checkpoints {sizes}, frozen {frozen}")
    assert len(sizes) >= 5 and max(sizes) <= 1.2 * trained
    assert len(frozen) == 1
