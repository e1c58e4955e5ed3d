"""PyTorch's plug-in."""

from typing import Any

import torch

from ..._state.nodes import Value
from ..._state.protocol import Kind, Node
from .generators import GENERATOR
from .module import MODULE
from .optimizer import OPTIMIZER, SCALER
from .tensors import TENSOR, dtype_named

_HANDLERS: dict[Any, Kind | Node] = {
    torch.Tensor: TENSOR,
    torch.nn.Module: MODULE,
    torch.optim.Optimizer: OPTIMIZER,
    torch.amp.grad_scaler.GradScaler: SCALER,
    torch.Generator: GENERATOR,
    torch.Size: Value("torch:size", list, torch.Size),
    torch.device: Value("torch:device", str, torch.device),
    torch.dtype: Value("torch:dtype", str, dtype_named),
}


def handler(cls: type) -> Kind | Node | None:
    return next((_HANDLERS[base] for base in cls.__mro__ if base in _HANDLERS), None)


def named(tag: str) -> Kind | Node | None:
    return next((found for found in _HANDLERS.values() if found.tag == tag), None)
