"""DistributedDataParallel: what it keeps equal, and its buckets.

A new DDP reduces its first gradients in one bucket, and only then sorts them into several. From
three ranks up, the order in which a sum is added depends on its place in a bucket. So a resumed
run's first step would round differently, unless every process has the final buckets from the start.
"""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ..._state.tree import Walk
from .instances import instances_of
from .module import unwrapped


class Replicas:
    """Finds this process's wrappers, and settles their buckets."""

    def __init__(self, walks: Iterable[Walk]) -> None:
        # A trainer often tracks `model.module`, which does not know its wrapper.
        found = instances_of(DistributedDataParallel)
        tracked = (shell for walk in walks for _, _, shell in walk.nodes())
        found += [m for top in tracked if isinstance(top, torch.nn.Module) for m in top.modules()]
        self.wrappers = {
            id(unwrapped(each)): each
            for each in found
            if issubclass(type(each), DistributedDataParallel) and "reducer" in vars(each)
        }
        self.parameters = {
            id(parameter): parameter
            for wrapper in self.wrappers.values()
            if wrapper.process_group.size() == dist.get_world_size()
            for parameter in wrapper._module_parameters
        }
        for wrapper in self.wrappers.values():
            _settle(wrapper)


class _LastFirst(dist.ProcessGroup):
    """Stands in for the group while the reducer asks rank 0 for the order of its new buckets.

    Without a backward pass, the reducer can only be made to bucket the parameters first to last,
    and would then begin to reduce when all gradients are ready. This answers with the reverse.
    """

    def __init__(self, parameters: int) -> None:
        super().__init__(0, 1)  # type: ignore[call-arg, unused-ignore]
        self._parameters = parameters

    def broadcast(self, tensors: list[torch.Tensor], options: object = None) -> Any:  # type: ignore[override]
        # First come the parameters' numbers and a count of buckets, then the buckets' sizes.
        listed = tensors[0][: self._parameters]
        listed.copy_(listed.flip(0))
        done: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
        done.set_result(tensors)
        native: Any = torch._C._distributed_c10d
        return native._create_work_from_future(done)


def _settle(wrapper: Any) -> None:
    """Runs no hook and no collective, and touches no gradient."""
    reducer = wrapper.reducer
    ready_times = reducer.get_backward_stats()
    if any(ready_times):  # The script has warmed it up, as it will in every attempt.
        return
    local_group = _LastFirst(len(ready_times))
    reducer._update_process_group(local_group)
    try:
        reducer._push_all_rebuilt_params()
        wrapper._has_rebuilt_buckets |= reducer._rebuild_buckets()
    finally:
        reducer._update_process_group(wrapper.process_group)
