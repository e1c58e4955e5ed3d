"""PyTorch's generators. Their state is on the host, also for CUDA."""

import ctypes
from typing import Any

import torch

from ..._state.nodes import from_text, to_text
from ..._state.protocol import Node
from . import gpu


class _Generator(Node):
    tag = "torch:generator"
    generator = True

    def split(self, value: Any) -> Any:
        state = value.get_state()
        return to_text(ctypes.string_at(state.data_ptr(), state.numel()))

    def join(self, tree: Any, shell: Any) -> Any:
        shell.set_state(self.loaded(tree))
        return shell

    def loaded(self, tree: Any) -> Any:
        return torch.frombuffer(bytearray(from_text(tree)), dtype=torch.uint8)


GENERATOR = _Generator()


def _cuda_generator(index: int | None = None) -> torch.Generator:
    current = torch.cuda.current_device()  # It starts CUDA, and so runs a seeding that was put off.
    return torch.cuda.default_generators[current if index is None else index]


def on_gpus() -> dict[str, tuple[Node, Any]]:
    found: dict[str, tuple[Node, Any]] = {}
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        found["cuda"] = (GENERATOR, _cuda_generator())
        if (other := gpu.other()) is not None:
            found["other_cuda"] = (GENERATOR, _cuda_generator(other))
    return found


def global_state() -> dict[str, str]:
    gpus = {name: GENERATOR.split(generator) for name, (_, generator) in on_gpus().items()}
    return {"cpu": GENERATOR.split(torch.default_generator), **gpus}


def set_global_state(states: dict[str, str]) -> None:
    GENERATOR.join(states["cpu"], torch.default_generator)
    if "cuda" in states and torch.cuda.is_available():
        GENERATOR.join(states["cuda"], _cuda_generator())
        # The model's draws go on, whichever GPU it is on now.
        GENERATOR.join(states.get("other_cuda", states["cuda"]), _cuda_generator(gpu.other()))
