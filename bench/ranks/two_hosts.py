"""From a rank's fault to the next step on two hosts: Relight against `torchrun --max-restarts`.

Both hosts need this Python, with PyTorch and Relight, and this folder at the same paths. Their
clocks must agree. Exits 1 if Relight needs more than half of torchrun's time.
"""

import argparse
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TRAINER = Path(__file__).resolve().with_name("faulty_ddp.py")
TIME_LIMIT = 600
TARGET = 0.5


def measure(asked: argparse.Namespace, with_relight: bool) -> list[float]:
    """The seconds from each fault until every rank has finished a step."""
    folder = Path(tempfile.mkdtemp(prefix="two-hosts-", dir=asked.dir)).resolve()
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    command += [f"--nproc-per-node={asked.ranks}", "--rdzv-backend=c10d"]
    command += [f"--rdzv-endpoint={asked.hosts[0]}:{asked.port}", f"--rdzv-id={folder.name}"]
    script = [str(TRAINER), str(folder), str(asked.faults)]
    if with_relight:
        command = [asked.relight, "run", f"--dir={folder}/run", "--", *command, *script, "relight"]
    else:
        # An agent may count one fault twice.
        command += [f"--max-restarts={3 * asked.faults}", *script]

    with (folder / "log").open("a") as log:
        starts = [[*shlex.split(asked.on), host, *command] for host in asked.hosts]
        jobs = [subprocess.Popen(start, stdout=log, stderr=log) for start in starts]
    try:
        if any(job.wait(TIME_LIMIT) for job in jobs):
            sys.exit(f"the job failed: see {folder}/log")
    finally:
        for job in jobs:
            job.terminate()

    ranks = [[*map(str.split, path.read_text().splitlines())] for path in folder.glob("*.times")]
    faults = sorted(float(at) for notes in ranks for at, what in notes if what == "fault")
    if len(faults) != asked.faults:
        sys.exit(f"{len(faults)} of {asked.faults} faults fired: see {folder}/log")
    steps = [[float(at) for at, what in notes if what == "step"] for notes in ranks]
    return [max(min(at for at in own if at > fault) for own in steps) - fault for fault in faults]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs=2)
    parser.add_argument("--dir", required=True, help="a folder that both hosts see")
    parser.add_argument("--on", default="ssh", help="runs a command, given a host and its words")
    parser.add_argument("--relight", default="relight", help="the command's path")
    parser.add_argument("--ranks", type=int, default=1, help="on each host")
    parser.add_argument("--faults", type=int, default=6)
    parser.add_argument("--port", type=int, default=29400)
    asked = parser.parse_args()

    medians = []
    for name, with_relight in (("torchrun", False), ("Relight", True)):
        times = measure(asked, with_relight)
        medians.append(statistics.median(times))
        each = " ".join(f"{seconds:.2f}" for seconds in times)
        print(f"{name}: median {medians[-1]:.2f} s, of {each}", flush=True)
    ratio = medians[1] / medians[0]
    print(f"ratio {ratio:.2f}, at most {TARGET}")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
