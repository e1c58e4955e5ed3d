"""A 4-bit base, LoRA, 8-bit Adam and TRL's SFTTrainer in an unedited script, through faults."""

import contextlib
import importlib.util
import io
import os
import re
import sys
from pathlib import Path

import pytest
import qlora
from attempts import to_the_end
from commands import Command, digest_in, faults_in, protected

SCRIPT = Path(__file__).with_name("qlora.py")
NEEDED = ("bitsandbytes", "cupy", "datasets", "peft", "psutil", "trl")
OFTEN = {"RELIGHT_SNAPSHOT_EVERY": "1", "RELIGHT_KEEP_EVERY": "5"}


def number(name: str, output: str) -> int:
    return int(re.findall(rf"{name} (\d+)", output)[0])


def through_mishaps(cwd: Path, base: Path, *settings: str) -> tuple[str, Path]:
    """Two illegal accesses, a kill of everything, and the same command. Gives its output and run."""
    words = [SCRIPT, base, *settings, "fault=14", "stall=22"]
    first = protected(*words, cwd=cwd, RELIGHT_INJECT="illegal_address@7", **OFTEN)
    first.wait_for((cwd / "stall").exists)
    [dir] = cwd.glob(".relight/*")
    first.wait_for((dir / "checkpoints/step-000000020").exists)
    first.kill_everything()
    output = protected(*words, cwd=cwd, **OFTEN).wait()
    assert re.search(r"resumed at step 2[012] from the checkpoint", output)
    return output, dir


def test_an_unedited_fine_tune_ends_with_the_plain_adapter(tmp_path, monkeypatch) -> None:
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def plain(base: Path) -> str:
        os.chdir(tmp_path)
        qlora.make_base(base, 64, 1)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            qlora.train(str(base), {"optim": "adamw_torch"})
        return digest_in(output.getvalue())

    expected = to_the_end(plain, tmp_path / "base")
    output, dir = through_mishaps(tmp_path, tmp_path / "base", "optim=adamw_torch")
    assert digest_in(output) == expected
    assert [fault["resumed_step"] for fault in faults_in(dir)] == [7, 14]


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
    base, settings = tmp_path / "base", [f"bits={bits}", f"optim={optim}", f"rank={rank}"]
    Command(sys.executable, SCRIPT, "--make", base, 1024, 4, cwd=tmp_path).wait()
    plain = Command(sys.executable, SCRIPT, base, *settings, cwd=base)
    output, dir = through_mishaps(tmp_path, base, *settings)
    undisturbed = plain.wait()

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
