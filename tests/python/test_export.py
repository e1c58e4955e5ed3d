"""`relight export` writes a file that needs nothing of Relight's."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from attempts import bits, to_the_end
from commands import start
from safetensors.torch import load_file
from torch import nn

import relight
from relight import _abi


def export(*arguments: object, cwd: Path) -> Any:
    return start(_abi.command(), "export", *arguments, cwd=cwd)


def network() -> nn.Module:
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(5, 7), nn.Linear(5, 7))
    model[3].weight = model[2].weight
    model.register_buffer("a/b%", torch.rand(2, 3, dtype=torch.complex64).t())
    return model.to(memory_format=torch.channels_last)


def saved(dir: Path, **tracked: Any) -> None:
    def train(dir: Path) -> None:
        with relight.Run(dir, **tracked) as run:
            run.state.best = [float("inf"), float("nan"), 'an "NaN"\\']
            run.freeze(tracked["model"][0].parameters() if "model" in tracked else [])
            for _ in run.steps(1):
                pass

    to_the_end(train, dir / "run")


def stepped(model: nn.Module) -> Any:
    optimizer = torch.optim.Adam(model.parameters())
    sum(parameter.sum() for parameter in model.parameters()).backward()
    optimizer.step()
    return optimizer


def test_the_file_is_the_models_state_dict(tmp_path: Path) -> None:
    model, ema = network(), network()
    saved(tmp_path, model=model, ema=torch.compile(ema, backend="eager"), optimizer=stepped(model))
    assert list(tmp_path.glob("run/frozen/*"))
    done = export("run", "model.safetensors", cwd=tmp_path)
    assert done.returncode == 0 and "can also name 'ema'." in done.stderr
    assert export("run", "ema.safetensors", "--select", "ema", cwd=tmp_path).returncode == 0
    for name, expected in {"model": model, "ema": ema}.items():
        weights = load_file(tmp_path / f"{name}.safetensors")
        assert bits(weights) == bits(dict(expected.state_dict()))
        network().load_state_dict(weights)


def test_transformers_takes_the_file(tmp_path: Path) -> None:
    config = transformers.GPT2Config(vocab_size=11, n_embd=8, n_layer=1, n_head=1)
    model = transformers.GPT2LMHeadModel(config)
    saved(tmp_path, gpt=model)
    config.save_pretrained(tmp_path / "hub")
    assert export("run", "hub/model.safetensors", cwd=tmp_path).returncode == 0

    def load(dir: Path) -> Any:
        loaded, notes = type(model).from_pretrained(dir, output_loading_info=True)
        assert not any(notes.values()) and loaded.lm_head.weight is loaded.transformer.wte.weight
        return dict(loaded.state_dict())

    assert bits(to_the_end(load, tmp_path / "hub")) == bits(dict(model.state_dict()))


def test_without_a_module_every_array_but_the_optimizers_is_written(tmp_path: Path) -> None:
    weights = {"layers": [np.arange(3.0)], "scale": torch.ones(2, dtype=torch.bfloat16)}
    saved(tmp_path, weights=weights, optimizer=stepped(nn.Linear(2, 2)))
    assert export("run", "out", cwd=tmp_path).returncode == 0
    expected = {"weights.layers.0": torch.arange(3.0).double(), "weights.scale": weights["scale"]}
    assert bits(load_file(tmp_path / "out")) == bits(expected)


def test_a_refusal_leaves_no_file_and_replaces_none(tmp_path: Path) -> None:
    odd = torch.zeros(2, dtype=torch.complex128)
    saved(tmp_path, critic=nn.Linear(2, 2), actor=nn.Linear(300, 300), odd=odd)
    (tmp_path / "taken").write_text("mine")
    for arguments, code, words in [
        (["out"], 64, "several models: actor, critic"),
        (["out", "--select", "acto"], 64, "but has 'actor', 'critic', 'odd'"),
        (["out", "--select", "odd"], 65, "no dtype for 'torch.complex128'"),
        (["taken", "--select", "actor"], 64, "taken exists"),
        (["nowhere/out", "--select", "actor"], 74, "No such file"),
    ]:
        done = export("run", *arguments, cwd=tmp_path)
        assert done.returncode == code and words in done.stderr
    limited = 'trap "" XFSZ; ulimit -f 64; exec "$0" export run out --select actor'
    assert start("sh", "-c", limited, _abi.command(), cwd=tmp_path).returncode == 74
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "taken"]
    assert (tmp_path / "taken").read_text() == "mine"
