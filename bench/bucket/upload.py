"""Times a checkpoint's way into a mirror, beside `rclone copy` of the same files.

tools/beside_s3.sh python bench/bucket/upload.py local-s3:bucket
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from relight import _abi

TRAINER = """
import sys, numpy, relight
weights = numpy.random.default_rng(0).random(int(float(sys.argv[1]) * 1e9) // 8)
with relight.Run("run", weights=weights) as run:
    for step in run.steps(1):
        pass
"""


def train(work: Path, gigabytes: float, *options: str) -> None:
    command = [_abi.command(), "run", "--dir", "run", *options, "--"]
    program = [sys.executable, "-c", TRAINER, str(gigabytes)]
    subprocess.run([*command, *program], cwd=work, check=True, stderr=subprocess.DEVNULL)


def time_mirror(work: Path, gigabytes: float, address: str) -> float:
    """All passes of one command, with their listings and records."""
    journal = work / "run/journal.jsonl"
    before = len(journal.read_text().splitlines())
    train(work, gigabytes, "--mirror", address)
    events = map(json.loads, journal.read_text().splitlines()[before:])
    return sum(event["mirrored"]["seconds"] for event in events if "mirrored" in event)


def time_rclone(work: Path, _: float, address: str) -> float:
    began = time.monotonic()
    subprocess.run(["rclone", "copy", work / "run/checkpoints", address], check=True)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("remote", help="where to make and remove folders, as rclone spells it")
    parser.add_argument("--gb", type=float, default=1.5, help="the checkpoint's size")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        train(Path(folder), arguments.gb)
        for round in range(arguments.rounds):
            rates = {}
            for way in [time_mirror, time_rclone][:: -1 if round % 2 else 1]:
                address = f"{arguments.remote}/relight-bench-{uuid.uuid4().hex}"
                rates[way] = arguments.gb * 1e3 / way(Path(folder), arguments.gb, address)
                subprocess.run(["rclone", "delete", "--rmdirs", address], check=True)
            mirror, rclone = rates[time_mirror], rates[time_rclone]
            ratios.append(mirror / rclone)
            print(f"mirror {mirror:.0f} MB/s, rclone copy {rclone:.0f} MB/s: {ratios[-1]:.2f}")
    print(f"median {statistics.median(ratios):.2f} of rclone copy's rate")


if __name__ == "__main__":
    main()
