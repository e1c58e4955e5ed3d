"""Has relight.call return arrays from the device that is given; from a GPU, after a real fault."""

import sys
from typing import Any

import relight


def make(on_gpu: bool) -> dict[str, Any]:
    import jax

    result: dict[str, Any] = {}
    if on_gpu:
        import cupy
        import torch

        weights = torch.nn.Parameter(torch.zeros(2, device="cuda"))
        with relight.Run("run", weights=weights, options={"inject": "illegal_address@5"}) as run:
            for _ in run.steps(10):
                weights.data += 1
                weights.sum().item()
        result = {"parameter": weights, "product": weights * 2, "cupy": cupy.arange(2)}
    return {**result, "jax": jax.numpy.arange(2), "key": jax.random.key(7)}


on_gpu = sys.argv[1] == "cuda"
result = relight.call(make, on_gpu)
print(result)
assert result["jax"].tolist() == [0, 1] and result["key"].tolist() == [0, 7]
assert "jax" not in sys.modules and "cupy" not in sys.modules
if on_gpu:
    assert result["parameter"].tolist() == [10, 10] and result["product"].tolist() == [20, 20]
    assert not sys.modules["torch"].cuda.is_initialized()
