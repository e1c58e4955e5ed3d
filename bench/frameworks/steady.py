"""A worker that meets no fault: the pace of training, and what a checkpoint takes from it."""

import shutil
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from gpt2 import Training
from job import Job, sync_tree

import relight

job = Job.of_this_worker()
training = Training(job)

# Begins a checkpoint in a folder. It may give a function that waits for the rest.
Saver = Callable[[Path], Callable[[], object] | None]


def mean_step(step: Callable[[], None], seconds: float) -> float:
    began, steps = time.monotonic(), 0
    while time.monotonic() - began < job.seconds(seconds):
        step()
        steps += 1
    return (time.monotonic() - began) / steps


def time_lost(
    began: float, done: Callable[[], bool], step: Callable[[], None], pace: float
) -> float:
    """Trains until `done`, and gives the time since `began` that those steps do not explain."""
    steps = 0
    while not done():
        if time.monotonic() - began > 60:
            raise TimeoutError("a checkpoint took over a minute")
        step()
        steps += 1
    return time.monotonic() - began - steps * pace


def peers() -> Iterator[tuple[str, Saver, int]]:
    """Each with the number of its first saves that fill caches, and do not count."""
    import safetensors.torch
    import torch.distributed.checkpoint as dcp

    state = training.tensors()
    yield "torch.save", lambda folder: torch.save(state, folder / "state.pt"), 0
    yield "safetensors", lambda folder: safetensors.torch.save_file(state, folder / "state.st"), 0

    writer = dcp.FileSystemWriter(job.folder / "peer", cache_staged_state_dict=training.on_gpu)

    def save_with_dcp(folder: Path) -> Callable[[], object]:
        return dcp.async_save(
            state, checkpoint_id=folder, storage_writer=writer, no_dist=True
        ).result

    yield "DCP async_save, pinned", save_with_dcp, 1


def save_with_peer(save: Saver, pace: float) -> dict[str, float]:
    folder = job.folder / "peer"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    sync_tree(folder)

    def finish() -> float:
        if wait is not None:
            wait()
        sync_tree(folder)
        return time.monotonic()

    began = time.monotonic()
    wait = save(folder)
    training.wait()
    stall = time.monotonic() - began
    # Training goes on during the sync, for every peer.
    with ThreadPoolExecutor(1) as thread:
        synced = thread.submit(finish)
        lost = time_lost(began, synced.done, training.step, pace)
    return {"stall": stall, "lost": max(stall, lost), "synced": synced.result() - began}


def measure_peers() -> None:
    pace = mean_step(training.step, 1)
    for name, save, uncounted in peers():
        try:
            for turn in range(uncounted + job.repeats):
                figures = save_with_peer(save, pace)
                if turn >= uncounted:
                    job.record("checkpoint", saver=name, **figures)
        except Exception as error:  # noqa: BLE001 - The other savers go on.
            traceback.print_exc()
            job.record("error", text=f"{name}: {error!r}")
    shutil.rmtree(job.folder / "peer")
    sync_tree(job.folder)


class Loop:
    """Relight's loop, turned by hand."""

    def __init__(self, run: relight.Run) -> None:
        self.run = run
        self.steps = iter(run.steps(10**9))
        self.between_steps = 0.0
        self.number = next(self.steps)

    def step(self) -> None:
        training.step()
        began = time.monotonic()
        self.number = next(self.steps)
        self.between_steps += time.monotonic() - began

    def checkpoint(self) -> dict[str, float]:
        pace = mean_step(self.step, 1)
        training.step()
        began, began_unix = time.monotonic(), time.time()
        self.run.save()
        self.number = wanted = next(self.steps)
        training.wait()
        stall = time.monotonic() - began

        journal, size, synced = job.folder / "run/journal.jsonl", 0, []

        def done() -> bool:
            nonlocal size
            if size != (size := journal.stat().st_size):
                for saved in job.events("saved"):
                    if int(saved["id"].get("step", 0)) >= wanted:
                        synced.append(saved["unix_ms"] / 1000 - began_unix)
            return bool(synced)

        lost = time_lost(began, done, self.step, pace)
        return {"stall": stall, "lost": max(stall, lost), "synced": synced[0]}


def measure_relight(run: relight.Run) -> None:
    loop = Loop(run)
    mean_step(loop.step, 4)  # Relight makes its buffers.
    if "throughput" in job.parts:
        for _ in range(4):
            first, loop.between_steps = loop.number, 0.0
            pace = mean_step(loop.step, 5)
            job.record("pace", seconds=pace, between=loop.between_steps / (loop.number - first))
    if "checkpoint" in job.parts:
        for _ in range(job.repeats + 1):
            job.record("checkpoint", saver="Relight", **loop.checkpoint())


def measure_bare() -> None:
    if "throughput" in job.parts:
        job.record("bare", seconds=statistics.median(mean_step(training.step, 1) for _ in range(3)))


training.step()
mean_step(training.step, 2)
job.record(
    "state",
    device=training.device_name(),
    parameters=sum(parameter.numel() for parameter in training.model.parameters()),
    bytes=sum(tensor.nbytes for tensor in training.tensors().values()),
    shapes=[tensor.shape for tensor in training.tensors().values()],
)
if "checkpoint" in job.parts:
    measure_peers()
measure_bare()
with relight.Run(job.folder / "run", model=training.model, optimizer=training.optimizer) as run:
    measure_relight(run)
measure_bare()  # On both sides, which cancels a drift.
