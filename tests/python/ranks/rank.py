"""One rank of the tests' jobs: rank.py DIR [NAME=VALUE...]. With spawn=N it starts N itself."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import relight

relight.supervise()

DIR = Path(sys.argv[1])
ASKED = dict(word.split("=") for word in sys.argv[2:])


def proof(fault, rank):
    return DIR.with_name(f"{DIR.name}.{fault}.{rank}")


def due(fault, step):
    """Once, for fault=STEP:RANK+RANK."""
    at, _, ranks = ASKED.get(fault, "").partition(":")
    rank = dist.get_rank()
    if at != str(step) or str(rank) not in ranks or proof(fault, rank).exists():
        return False
    proof(fault, rank).touch()
    return True


def die_once_a_part_is_begun():
    while not any(files for _, _, files in os.walk(DIR / "parts")):
        time.sleep(0.0001)
    os.kill(os.getpid(), signal.SIGKILL)


def cause_faults(step):
    if due("together", step):
        ranks = ASKED["together"].partition(":")[2].split("+")
        while not all(proof("together", rank).exists() for rank in ranks):
            time.sleep(0.001)
        signal.raise_signal(signal.SIGSEGV)
    if due("saving", step):
        die_once_a_part_is_begun()
    if due("stall", step):
        threading.Event().wait()
    if due("bug", step):
        raise KeyError("no such column")


def build(kind):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(33, 515), nn.Dropout(0.2), nn.Linear(515, 601), nn.Linear(601, 7))
    torch.manual_seed(1 + dist.get_rank())
    if kind == "fsdp":
        from torch.distributed.fsdp import fully_shard

        for part in (net[0], net[2], net):
            fully_shard(part, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
        return net, torch.optim.Adam(net.parameters())
    model = nn.parallel.DistributedDataParallel(net, bucket_cap_mb=0.01)
    if kind == "zero":
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
    return model, torch.optim.Adam(model.parameters())


def train():
    model, optimizer = build(ASKED.get("kind", "ddp"))
    with relight.Run(DIR, model=model, optimizer=optimizer) as run:
        for step in run.steps(40):
            cause_faults(step)
            optimizer.zero_grad()
            model(torch.randn(4, 33)).square().mean().backward()
            optimizer.step()
        os.write(1, f"rank {dist.get_rank()} digest {run.digest()}\n".encode())
    if "whole" in ASKED:
        weights = {key: each.full_tensor() for key, each in model.state_dict().items()}
        if dist.get_rank() == 0:
            torch.save(weights, ASKED["whole"])
    dist.destroy_process_group()


def spawned(rank, size, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    train()


if __name__ == "__main__":
    if "spawn" in ASKED:
        size, store = int(ASKED["spawn"]), f"{DIR}.store.{os.getpid()}"
        torch.multiprocessing.spawn(spawned, (size, store), size)
    else:
        dist.init_process_group("gloo")
        train()
