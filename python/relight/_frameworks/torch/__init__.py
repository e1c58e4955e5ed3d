"""PyTorch's plug-in."""

from typing import Any

import torch

from ..._state.nodes import Value
from ..._state.protocol import Kind, Node
from .generators import GENERATOR, global_state, on_gpus, set_global_state
from .module import MODULE
from .optimizer import OPTIMIZER, SCALER
from .tensors import TENSOR, dtype_named

__all__ = ["GENERATOR", "HANDLERS", "global_state", "handler", "on_gpus", "set_global_state"]

_BY_CLASS: dict[Any, Kind | Node] = {
    torch.Tensor: TENSOR,
    torch.nn.Module: MODULE,
    torch.optim.Optimizer: OPTIMIZER,
    torch.amp.grad_scaler.GradScaler: SCALER,
    torch.Generator: GENERATOR,
    torch.Size: Value("torch:size", list, torch.Size),
    torch.device: Value("torch:device", str, torch.device),
    torch.dtype: Value("torch:dtype", str, dtype_named),
}
HANDLERS = _BY_CLASS.values()


def handler(cls: type) -> Kind | Node | None:
    return next((_BY_CLASS[base] for base in cls.__mro__ if base in _BY_CLASS), None)
