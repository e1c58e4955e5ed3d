"""A worker that meets real faults, under Relight with a standby or under torchrun."""

import ctypes
import os
import random
import time
from collections.abc import Callable

import torch
from gpt2 import Training
from job import Job

job = Job.of_this_worker()
training = Training(job)


def arm() -> Callable[[int], None]:
    """Gives a function that makes an illegal access. Getting ready is no part of a recovery."""
    if training.on_gpu:
        import cupy

        source = 'extern "C" __global__ void stray(unsigned long long to) { *(int*)to = 0; }'
        kernel = cupy.RawKernel(source, "stray")
        kernel.compile()

    def fault(step: int) -> None:
        job.record("fault", step=step)
        if training.on_gpu:
            kernel((1,), (1,), (cupy.uint64(16),))
        else:
            ctypes.memset(16, 0, 4)

    return fault


def under_torchrun() -> None:
    path = job.folder / "state.pt"
    if resumed := path.exists():
        saved = torch.load(path)
        training.model.load_state_dict(saved["model"])
        training.optimizer.load_state_dict(saved["optimizer"])
    training.step()
    job.record("first step", step=0)
    if not resumed:
        model, optimizer = training.model.state_dict(), training.optimizer.state_dict()
        torch.save({"model": model, "optimizer": optimizer}, path)
    if len(job.records("fault")) < job.repeats:
        arm()(1)
        training.step()
        raise SystemExit("the fault did not fire")


def under_relight() -> None:
    import relight

    ready = job.folder / "standby-is-ready"
    with relight.Run(job.folder / "run", model=training.model, optimizer=training.optimizer) as run:
        if relight.is_standby():
            training.step()
            ready.touch()
        fault, due, first = None, 0.0, None
        for step in run.steps(10**9):
            if fault is not None and time.monotonic() > due:
                ready.unlink()
                fault(step)
            began = time.monotonic()
            training.step()
            if first is None:
                job.record("first step", step=step)
                first = began
                if len(job.records("fault")) >= job.repeats:
                    break
            if began - first > 60:
                raise SystemExit("no standby was ready after a minute")
            if fault is None and ready.exists():
                job.record("step", seconds=time.monotonic() - began)
                fault = arm()
                # Once the pace has settled again, and at no fixed place between two snapshots.
                due = time.monotonic() + job.seconds(random.SystemRandom().uniform(2, 2.5))


under_torchrun() if "TORCHELASTIC_RUN_ID" in os.environ else under_relight()
