"""Checks and damages the files of a run that is not live."""

import random
import re
import subprocess
from pathlib import Path

from waiting import require


def verify(relight: Path, run: Path) -> tuple[list[Path], list[Path]]:
    """The checkpoints that are whole, newest first, and those that are not."""
    done = subprocess.run([relight, "verify", run], capture_output=True, text=True, check=False)
    require(done.returncode in (0, 65), f"verify exited {done.returncode}: {done.stderr}")
    whole = re.findall(r"^ok +(.*): step \d+,", done.stdout, re.MULTILINE)
    failed = re.findall(r"^FAILED +(.*)", done.stdout, re.MULTILINE)
    return [Path(path) for path in whole], [Path(path) for path in failed]


def damage_checkpoint(kind: str, checkpoint: Path, rng: random.Random) -> None:
    path = checkpoint / ("manifest.pb" if kind == "bad_manifest" else "rank-0.safetensors")
    content = bytearray(path.read_bytes())
    place = int(rng.random() * len(content))
    if kind == "cut_tensors":
        del content[place:]
    else:
        content[place] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def tear_journal(run: Path, rng: random.Random) -> None:
    path = run / "journal.jsonl"
    with path.open("r+b") as journal:
        journal.truncate(path.stat().st_size - rng.randint(2, 40))
