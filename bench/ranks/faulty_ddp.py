"""A tiny DDP trainer over gloo for two_hosts.py: faulty_ddp.py FOLDER FAULTS [relight].

The ranks take turns to be killed. Each notes "TIME fault" before that, and "TIME step" after the
first step of each start. Without Relight it resumes from a checkpoint of its own.
"""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEP_SECONDS = 0.05
FIRST_FAULT, STEPS_BETWEEN = 300, 30  # A real fault, too, finds the preloaders ready.


def main(folder: Path, faults: int, with_relight: bool) -> None:
    def note(what: str) -> None:
        with (folder / f"rank-{rank}.times").open("a") as times:
            print(time.time(), what, file=times)

    # torchrun keeps its store across its restarts, with the last ranks' addresses in it.
    store, rank, size = next(dist.rendezvous("env://"))
    own_store = dist.PrefixStore(f"after {len(list(folder.glob('fault-*')))}", store)
    dist.init_process_group("gloo", store=own_store, rank=rank, world_size=size)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    first_fault = FIRST_FAULT if with_relight else STEPS_BETWEEN
    due = [first_fault + STEPS_BETWEEN * number for number in range(faults)]
    total, checkpoint = due[-1] + 5, folder / "last.pt"

    with contextlib.ExitStack() as stack:
        if with_relight:
            import relight

            run = stack.enter_context(relight.Run(folder / "run", model=model, optimizer=optimizer))
            steps = iter(run.steps(total))
        else:
            saved = torch.load(checkpoint) if checkpoint.exists() else {"step": 0}
            if saved["step"]:
                model.load_state_dict(saved["model"])
                optimizer.load_state_dict(saved["optimizer"])
            steps = iter(range(saved["step"], total))
        for done, step in enumerate(steps):
            proof = folder / f"fault-{step}"
            if step in due and due.index(step) % size == rank and not proof.exists():
                proof.touch()
                note("fault")
                os.kill(os.getpid(), signal.SIGKILL)
            optimizer.zero_grad()
            model(torch.randn(8, 16)).square().mean().backward()
            optimizer.step()
            if done == 0:
                note("step")
            if not with_relight and rank == 0 and step % 10 == 5:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(state | {"step": step + 1}, checkpoint)
            time.sleep(STEP_SECONDS)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), with_relight=sys.argv[3:] == ["relight"])
