"""What a run holds, and how much more of it counts as a leak."""

import os
import re
import subprocess
from pathlib import Path

import processes
from waiting import Broken

Usage = dict[str, int]

GPU_MEMORY = "GPU memory, MiB"
LOGS_KEPT = 50
# Whatever is not named may not grow at all.
ALLOWED_GROWTH = {
    "supervisor's RAM, KiB": 1024,  # The classifier's patterns are compiled on first use.
    "worker's RAM, KiB": 2048,
    "run directory, KiB": 64,  # Manifests list the run's rollbacks.
    GPU_MEMORY: 32,
}
# The run's history, which each checkpoint or rollback adds to. It is reported instead.
RECORDS = ("journal.jsonl", "lineage", "logs")


def _descriptors(pid: int) -> list[Path]:
    return list(Path(f"/proc/{pid}/fd").iterdir())


def _ram(pid: int) -> int:
    status = processes.read(pid, "status")
    # Some sandboxes do not tell the process's own pages from those of files.
    found = re.search(r"RssAnon:\s+(\d+)", status) or re.search(r"VmRSS:\s+(\d+)", status)
    if found is None:
        raise Broken(f"process {pid} ended while it was measured")
    return int(found[1])


def of_processes(supervisor: int, worker: int) -> Usage | None:
    """None unless those two and the worker's keeper are alone: a helper comes with descriptors."""
    before = processes.descendants()
    try:
        held = _descriptors(supervisor)
        memory = re.compile("/memfd:(?!relight-stacks)")  # That one is sparse.
        shared = [fd.stat().st_size for fd in held if memory.match(os.readlink(fd))]
    except FileNotFoundError:
        return None
    usage = {
        "supervisor's descriptors": len(held),
        "worker's descriptors": len(_descriptors(worker)),
        "supervisor's RAM, KiB": _ram(supervisor),
        "worker's RAM, KiB": _ram(worker),
        "shared memory, KiB": sum(shared) >> 10,
    }
    return usage if len(before) == 3 and processes.descendants() == before else None


def of_gpu() -> Usage:
    """All of it: the driver books a snapshot that outlives its worker to no process."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return {GPU_MEMORY: sum(map(int, subprocess.check_output(query, text=True).split()))}


def kib_under(path: Path) -> int:
    return sum(one.stat().st_size for one in [path, *path.rglob("*")] if one.is_file()) >> 10


def of_directory(run: Path) -> Usage:
    tops = [top for top in run.iterdir() if top.name not in (*RECORDS, "diagnosis")]
    return {
        "run directory, KiB": sum(map(kib_under, tops)),
        "run directory, files": sum(
            one.is_file() for top in tops for one in [top, *top.rglob("*")]
        ),
        "logs beyond the limit": max(0, len(os.listdir(run / "logs")) - LOGS_KEPT),
    }


def leaks(first: Usage, last: Usage) -> list[str]:
    return [
        f"{name} grew from {first[name]} to {last[name]}"
        for name in first
        if last[name] > first[name] + ALLOWED_GROWTH.get(name, 0)
    ]
