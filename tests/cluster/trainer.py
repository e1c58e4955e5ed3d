"""trainer.py RUN_DIR: trains alone or as a rank, slowly while the file "slow" exists."""

import os
import random
import sys
import time

import relight

STEPS = 1500


def train_alone(run_dir: str) -> str:
    with relight.Run(run_dir) as run:
        run.state.total = 0.0
        for _ in run.steps(STEPS):
            run.state.total += random.random()
            linger()
        return run.digest()


def train_as_rank(run_dir: str) -> str:
    import torch
    from torch import distributed, nn

    distributed.init_process_group("gloo")
    torch.manual_seed(distributed.get_rank())
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Dropout(), nn.Linear(8, 8)))
    optimizer = torch.optim.Adam(model.parameters())
    with relight.Run(run_dir, model=model, optimizer=optimizer) as run:
        for _ in run.steps(STEPS):
            optimizer.zero_grad()
            inputs = torch.rand(4, 8)
            nn.functional.mse_loss(model(inputs), inputs).backward()
            optimizer.step()
            linger()
        digest = run.digest()
    distributed.destroy_process_group()
    return digest


def linger() -> None:
    if os.path.exists("slow"):
        time.sleep(0.3)


relight.supervise(seed=0)
train = train_as_rank if "RANK" in os.environ else train_alone
sys.stdout.write(f"digest {os.environ.get('RANK', '0')} {train(sys.argv[1])}\n")
