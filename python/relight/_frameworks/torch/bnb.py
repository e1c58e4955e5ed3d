"""bitsandbytes: its layers keep their scales outside of buffers, and its optimizers may be paged.

A layer's own state_dict copies the scales and waits for the GPU, and load_state_dict refuses the
result. So they are read and filled where they lie, under the keys that state_dict gives them.
"""

import functools
import json
import sys
import weakref
from typing import Any

import torch

_PACKED = "weight.quant_state.bitsandbytes__"
_scales: "weakref.WeakKeyDictionary[Any, Scales]" = weakref.WeakKeyDictionary()


def _class(module: str, name: str) -> Any:
    return getattr(sys.modules.get(f"bitsandbytes.{module}"), name, ())


class Scales:
    """A quantized layer's tensors beside its parameters."""

    def __init__(self, layer: Any) -> None:
        self._layer = weakref.ref(layer)

    def tensors(self) -> dict[str, torch.Tensor]:
        raise NotImplementedError

    def put(self, saved: dict[str, torch.Tensor]) -> None:
        """Completes a restore, which has filled in place what fits."""

    @staticmethod
    def has_fixed_shape(key: str) -> bool:
        return not key.startswith(_PACKED)  # It is text, of any length.


class _FourBit(Scales):
    _packed: tuple[Any, Any, torch.Tensor] | None = None  # With the state and offset it describes.

    def _state(self) -> Any:
        layer: Any = self._layer()
        if getattr(layer.weight.quant_state, "packing_format_for_cpu", False):
            # An evaluation on some CPUs rearranges the weight, and this puts it back.
            _class("nn", "Linear4bit")._save_to_state_dict(layer, {}, "", keep_vars=True)
        return layer.weight.quant_state

    def tensors(self) -> dict[str, torch.Tensor]:
        if (state := self._state()) is None:
            return {}
        key = _PACKED + state.quant_type
        if not self._packed or self._packed[0] is not state or self._packed[1] is not state.offset:
            packed = state.as_dict(packed=True)[key.removeprefix("weight.")]
            self._packed = (state, state.offset, packed)
        found = {"weight.absmax": state.absmax, "weight.quant_map": state.code}
        if state.nested:
            found["weight.nested_absmax"] = state.state2.absmax
            found["weight.nested_quant_map"] = state.state2.code
        return {**found, key: self._packed[2]}

    def put(self, saved: dict[str, torch.Tensor]) -> None:
        state = self._state()
        if state is None or (packed := saved.get(_PACKED + state.quant_type)) is None:
            return
        settings = json.loads(bytes(packed.tolist()))
        state.dtype = getattr(torch, settings["dtype"])
        if state.nested:
            state.offset.fill_(settings["nested_offset"])
        self._packed = (state, state.offset, packed)


class _EightBit(Scales):
    @functools.cached_property
    def _format(self) -> torch.Tensor:
        return torch.zeros((), dtype=torch.uint8, device="cpu")

    def tensors(self) -> dict[str, torch.Tensor]:
        layer: Any = self._layer()
        scales = layer.weight.SCB
        if scales is None and hasattr(layer, "state"):  # The first forward pass moves them.
            scales = layer.state.SCB
        if scales is None or layer.weight.dtype != torch.int8:
            return {}
        return {"SCB": scales, "weight_format": self._format}


def scales_of(layer: Any) -> Scales | None:
    """None unless it keeps a quantized weight, and saves it in the library's way."""
    weight = layer._parameters.get("weight") if isinstance(layer._parameters, dict) else None
    saver = getattr(type(layer)._save_to_state_dict, "__module__", "")
    if not saver.startswith("bitsandbytes.") or getattr(weight, "has_fp16_weights", False):
        return None
    for name, cls in (("Params4bit", _FourBit), ("Int8Params", _EightBit)):
        if isinstance(weight, _class("nn", name)):
            return _scales.setdefault(layer, cls(layer))
    return None


def is_optimizer(optimizer: Any) -> bool:
    base = _class("optim.optimizer", "Optimizer8bit")
    return isinstance(optimizer, base) and type(optimizer).load_state_dict is base.load_state_dict


def unnested(state: dict[str, Any]) -> dict[str, Any]:
    """A parameter's state as the optimizer keeps it, from the form that its state_dict has."""
    state = dict(state)
    state.update(state.pop("__bnb_optimizer_quant_state__", {}))
    return state


def is_paged(tensor: torch.Tensor) -> bool:
    """PyTorch takes such managed memory for the CPU's."""
    return bool(getattr(tensor, "is_paged", False))


def new_paged(shape: tuple[int, ...], dtype: torch.dtype, gpu: torch.device) -> torch.Tensor | None:
    if (functional := sys.modules.get("bitsandbytes.functional")) is None:
        return None
    with torch.cuda.device(gpu):
        tensor: torch.Tensor = functional.get_paged(*shape, dtype=dtype, device=gpu)
    functional.GlobalPageManager.get_instance().paged_tensors.append(tensor)
    return tensor
