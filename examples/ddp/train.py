"""Trains a classifier with DistributedDataParallel. When one rank faults, all recover as one.

relight run -- torchrun --standalone --nproc-per-node 4 train.py runs/ddp
relight run --inject illegal_address@30:2 -- torchrun --standalone --nproc-per-node 4 train.py runs/faulted
"""

import os
import sys

import relight

relight.supervise(seed=0)  # One seed for all runs, so that their digests can be compared.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # For deterministic products.

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def join_the_job() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def train(dir: str) -> None:
    device = join_the_job()
    torch.manual_seed(0)
    labels = torch.arange(1024) % 10
    data = TensorDataset(torch.randn(10, 64)[labels] + 2 * torch.randn(1024, 64), labels)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=16, sampler=sampler)

    torch.manual_seed(1 + dist.get_rank())  # Each rank drops other units.
    net = nn.Sequential(
        *(nn.Linear(64, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Dropout(0.2)),
        *(nn.Linear(512, 600), nn.ReLU(), nn.Linear(600, 10)),
    )
    model = DistributedDataParallel(net.to(device), bucket_cap_mb=0.1)
    optimizer = torch.optim.AdamW(model.parameters())

    with relight.Run(dir, model=model, optimizer=optimizer) as run:
        for epoch in run.epochs(3):
            sampler.set_epoch(epoch)
            for inputs, targets in run.batches(loader):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs.to(device)), targets.to(device)).backward()
                optimizer.step()

        inputs, targets = data.tensors
        right = net.eval()(inputs.to(device)).argmax(1).cpu() == targets
        report = f"rank {dist.get_rank()} accuracy {right.float().mean():.3f} digest {run.digest()}"
        print(report + "\n", end="", flush=True)  # One write, since the ranks share the terminal.
    dist.destroy_process_group()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    train(sys.argv[1])
