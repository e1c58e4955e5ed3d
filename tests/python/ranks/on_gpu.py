"""Ranks that share a GPU, over gloo: on_gpu.py DIR. Each leaves what it saw beside DIR.

Gloo cannot do FSDP2's collectives on a GPU, so the gradients are made up.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import relight

DIR = Path(sys.argv[1])

dist.init_process_group("gloo")
torch.cuda.set_device(0)
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(10 * size + rank)  # Only a restore can make two jobs equal.
model = torch.nn.Linear(5, 7, device="cuda")
fully_shard(model, mesh=dist.DeviceMesh.from_group(dist.group.WORLD, "cuda"))
optimizer = torch.optim.Adam(model.parameters())
own, common = (torch.Generator("cuda").manual_seed(seed) for seed in (100 + rank, 99))


def pieces():
    tensors = [model.weight, model.bias]
    tensors += [state[key] for state in optimizer.state.values() for key in state if key != "step"]
    assert all(each.to_local().is_cuda for each in tensors)
    return [each.to_local().detach().cpu() for each in tensors]


seen = {}
with relight.Run(DIR, model=model, optimizer=optimizer, own=own, common=common) as run:
    for _ in run.steps(10):
        draws = [torch.rand(4, device="cuda", generator=each) for each in (None, own, common)]
        seen.setdefault("draws", [tuple(each.tolist()) for each in draws])
        seen.setdefault("first", pieces())
        for parameter in model.parameters():
            parameter.grad = parameter.detach().sin()
        optimizer.step()
        optimizer.zero_grad()
        torch.save(seen | {"last": pieces()}, DIR.with_name(f"seen-{rank}.pt"))
