"""A worker that meets real faults: under Relight, with or without a standby, or under torchrun."""

import os

import torch
from faults import Faults, PreloaderIsIdle, fault
from gpt2 import Training
from job import Job

job = Job.of_this_worker()
training = Training(job)


def without_relight() -> None:
    path = job.folder / "state.pt"
    if resumed := path.exists():
        saved = torch.load(path)
        training.model.load_state_dict(saved["model"])
        training.optimizer.load_state_dict(saved["optimizer"])
    training.step()
    job.record("first step", step=0)
    if len(job.records("fault")) >= job.repeats:
        return
    if not resumed:
        model, optimizer = training.model.state_dict(), training.optimizer.state_dict()
        torch.save({"model": model, "optimizer": optimizer}, path)
    fault(job, 1)
    training.step()
    raise SystemExit("the fault did not fire")


def under_relight() -> None:
    import relight

    def ready() -> bool:
        return (job.folder / f"standby-{len(job.records('fault'))}").exists()

    faults = Faults(job, ready if "standby" in job.parts else PreloaderIsIdle(job))
    with relight.Run(job.folder / "run", model=training.model, optimizer=training.optimizer) as run:
        if relight.is_standby():
            training.step()
            (job.folder / f"standby-{len(job.records('fault'))}").touch()
        for step in run.steps(10**9):
            faults.before(step)
            training.step()
            if not faults.after(step):
                break


under_relight() if "RELIGHT_SOCKET" in os.environ else without_relight()
