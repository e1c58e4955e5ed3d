"""The pieces of a Partial DTensor have no place in a whole. It loads rightly or not at all."""

import forks
import torch
import torch.distributed as dist
from commands import refused
from torch.distributed.tensor import DTensor, Partial, Replicate

import relight


def summing(placement):
    def trainer(dir):
        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        total = DTensor.from_local(torch.zeros(2), mesh, [placement])
        made = [DTensor.from_local(torch.zeros(2), mesh, [Replicate()])]
        with relight.Run(dir, total=total, made=made) as run:
            for step in run.steps(4):
                total.to_local().add_(1 + dist.get_rank() * placement.is_partial())
                if step == 0:
                    made[0] = DTensor.from_local(torch.ones(2), mesh, [placement])
        return total.full_tensor().tolist(), made[0].full_tensor().tolist()

    return trainer


def test_a_partial_tensor_loads_only_as_it_was_saved(tmp_path):
    partial, replicated = summing(Partial()), summing(Replicate())
    forks.job(2, partial, tmp_path / "partial", stop=2)
    forks.job(2, replicated, tmp_path / "replicated", stop=2)
    forks.job(1, partial, tmp_path / "alone", stop=2)
    for size, trainer, name, naming in [
        (2, replicated, "partial", "placements"),
        (2, partial, "replicated", "placements"),
        (1, partial, "partial", "saved by 2 ranks"),
        (2, partial, "alone", "saved by 1 rank"),
    ]:
        with refused(65, naming):
            forks.job(size, trainer, tmp_path / name)
    assert forks.job(2, partial, tmp_path / "partial") == [([12, 12], [2, 2])] * 2
