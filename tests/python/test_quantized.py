"""bitsandbytes' layers and optimizers come back with the same bits."""

from pathlib import Path
from typing import Any

import bitsandbytes as bnb
import pytest
import torch
from attempts import assert_resumes_exactly, bits, stop_at, to_the_end
from commands import MISMATCH, refused
from torch import nn

import relight

pytestmark = pytest.mark.filterwarnings("ignore")

BASES = {
    "nf4": lambda: bnb.nn.Linear4bit(64, 64, quant_type="nf4"),
    "fp4, plain scales": lambda: bnb.nn.Linear4bit(64, 64, compress_statistics=False),
    "int8": lambda: bnb.nn.Linear8bitLt(64, 64, has_fp16_weights=False),
}


def trainer(base: Any, optimize: Any = bnb.optim.AdamW8bit, hooked: bool = False) -> Any:
    """Its base is random, so each attempt quantizes another, and casts its bias at first use."""

    def train(dir: Path) -> Any:
        model = nn.Sequential(nn.Linear(64, 64), base().to("cpu").requires_grad_(False))
        model[1].bias.data = model[1].bias.data.bfloat16()
        if hooked:
            model.register_state_dict_pre_hook(lambda *_: None)
        optimizer = optimize(model[0].parameters(), lr=0.01)
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            for _ in run.steps(4):
                optimizer.zero_grad()
                model(torch.randn(3, 64)).square().mean().backward()
                optimizer.step()
        return dict(model.state_dict()), optimizer.state_dict()

    return train


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("base", BASES)
def test_a_quantized_layer_comes_back(tmp_path: Path, base: str, hooked: bool) -> None:
    weights, state = assert_resumes_exactly(trainer(BASES[base], hooked=hooked), tmp_path, [0, 2])
    loaded = relight.load(tmp_path / "stopped")
    assert bits(dict(loaded["model"])) == bits(weights)
    assert bits(loaded["optimizer"]["state"]) == bits(state["state"])


@pytest.mark.parametrize("name", ["PagedAdamW8bit", "PagedLion32bit", "SGD8bit"])
def test_their_optimizers_come_back(tmp_path: Path, name: str) -> None:
    def optimize(parameters: Any, lr: float) -> Any:
        return getattr(bnb.optim, name)(parameters, lr, *[0.9] * (name == "SGD8bit"))

    assert_resumes_exactly(trainer(BASES["nf4"], optimize), tmp_path, [2])


def test_an_embedding_that_has_no_state_dict_comes_back(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        layers = [bnb.nn.EmbeddingNF4(9, 64).to("cpu"), bnb.nn.Embedding8bit(9, 64).to("cpu")]
        with relight.Run(dir, layers=layers) as run:
            for _ in run.steps(2):
                pass
        return [layer(torch.arange(9)) for layer in layers]

    assert_resumes_exactly(train, tmp_path, [1])


def test_another_quantization_is_refused(tmp_path: Path) -> None:
    stop_at(2, trainer(BASES["nf4"]), tmp_path)
    with refused(MISMATCH, "bitsandbytes__nf4"):
        to_the_end(trainer(lambda: bnb.nn.Linear4bit(64, 64, quant_type="fp4")), tmp_path)
