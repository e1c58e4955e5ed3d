"""An FSDP2 trainer for any number of ranks: resized.py DIR. It leaves what it saw beside DIR."""

import random
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.data import DataLoader, DistributedSampler

import relight

relight.supervise()

DIR = Path(sys.argv[1])


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 600

    def __getitem__(self, index):
        return index, torch.randn(6)


def whole_state(model, optimizer, run, columns):
    state = {"columns": columns}
    for path, parameter in model.named_parameters():
        kept = {"value": parameter, **optimizer.state.get(parameter, {})}
        state |= {f"{path}/{key}": value for key, value in kept.items()}
    if hasattr(run.state, "average"):
        state["average"] = run.state.average
    return {
        key: getattr(each, "full_tensor", each.clone)().detach().clone()
        for key, each in state.items()
    }


def train():
    rank, size = dist.get_rank(), dist.get_world_size()
    mesh = dist.init_device_mesh("cpu", (size,))
    torch.manual_seed(size)  # Only a restore can make two jobs equal.
    # Rows that the ranks do not divide, and fewer rows than ranks.
    layers = [nn.Linear(6, 9001).requires_grad_(False), nn.AdaptiveAvgPool1d(10)]
    model = nn.Sequential(*layers, nn.Linear(10, 7), nn.Tanh(), nn.Linear(7, 3))
    # A lone rank leaves the last layer plain.
    for part in (model[0], model[2], model)[: 2 if size == 1 else 3]:
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters())
    columns = distribute_tensor(torch.randn(3, 5), mesh, [Shard(1)])
    torch.manual_seed(rank)
    random.seed(rank)
    own, common = np.random.default_rng(rank), torch.Generator().manual_seed(0)
    data = Noisy()
    loader = DataLoader(data, 3, sampler=DistributedSampler(data), num_workers=1)

    seen = {"samples": [], "noise": []}
    tracked = {"columns": columns, "own": own, "common": common}
    with relight.Run(DIR, model=model, optimizer=optimizer, **tracked) as run:
        for _ in run.epochs(1):
            for indices, inputs in run.batches(loader):
                seen.setdefault("first", whole_state(model, optimizer, run, columns))
                seen["own"] = [torch.rand(()).item(), random.random(), own.random()]
                seen["common"] = torch.rand((), generator=common).item()
                seen["samples"] += indices.tolist()
                seen["noise"] += inputs[:, 0].tolist()
                model(inputs).square().mean().backward()
                assert [p.grad is not None for p in model.parameters()] == [False] * 2 + [True] * 4
                optimizer.step()
                optimizer.zero_grad()
                run.state.average = model[2].weight.detach() * 0.5
                seen["last"] = whole_state(model, optimizer, run, columns)
                torch.save(seen, DIR.with_name(f"seen-{rank}.pt"))


dist.init_process_group("gloo")
train()
