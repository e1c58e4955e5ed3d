"""The ranks of torch.distributed, and the collective through which the library has them agree."""

import ctypes
import datetime
import threading
from typing import Any

import torch
import torch.distributed as dist

from ... import _abi
from ..._abi.process import say

_PATIENCE_SECONDS = 30
_WAITING = (
    "waiting for the other ranks to open the run, over gloo. Give a Run on one rank alone "
    "distributed=False. Across machines, gloo may need GLOO_SOCKET_IFNAME."
)


class Ranks:
    """Has a gloo group of its own, which neither waits for the GPU nor meets the trainer's calls."""

    def __init__(self) -> None:
        if not dist.is_gloo_available():
            raise _abi.Error("several ranks need a PyTorch that has gloo", _abi.ENVIRONMENT)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        reminder = threading.Timer(_PATIENCE_SECONDS, say, [_WAITING])
        reminder.start()
        try:
            self._group: Any = dist.new_group(backend="gloo")
        finally:
            reminder.cancel()
            reminder.join()
        self._options = torch._C._distributed_c10d.AllreduceOptions()
        self._options.reduceOp = dist.ReduceOp.MIN  # type: ignore[assignment]
        # One rank may evaluate for hours. What is a hang, the supervisor decides.
        self._options.timeout = datetime.timedelta(days=7)
        self.minimum = _abi.MinimumFn(self._minimum)

    def _minimum(self, _: object, address: int, count: int) -> int:
        try:
            memory = (ctypes.c_int64 * count).from_address(address)
            values = torch.frombuffer(memory, dtype=torch.int64)
            self._group.allreduce([values], self._options).wait()
        except BaseException as error:  # noqa: BLE001 - None can pass through the library.
            say(f"rank {self.rank} cannot reach the others: {error!r}")
            return 1
        return 0

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value, self._group)
        return values

    def close(self) -> None:
        """The group itself ends with the trainer's, since a slower rank may still be reading."""
        self._group = None
