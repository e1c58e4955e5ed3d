"""What gets no gradient is written once, with no call, and is never trusted to stay the same."""

import copy
from pathlib import Path
from typing import Any

import pytest
import torch
from attempts import assert_resumes_exactly, bits
from commands import python, status
from torch import nn

import relight

BASE_BYTES = 4 * 5000 * 20


def sizes(dir: Path, folder: str) -> list[int]:
    return [file.stat().st_size for file in dir.glob(f"{folder}/*/*.safetensors")]


def trainer(change: Any, frozen: bool = True) -> Any:
    def train(dir: Path) -> Any:
        base = nn.Embedding(5000, 20).requires_grad_(not frozen)
        model = nn.Sequential(base, nn.BatchNorm1d(20), nn.Linear(20, 300))
        average = copy.deepcopy(model[2]).requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        state = {"model": model, "average": average, "optimizer": optimizer}
        with relight.Run(dir, options={"keep_every": 1}, **state) as run:
            for step in run.steps(6):
                optimizer.zero_grad()
                model(torch.randint(5000, (5,))).square().mean().backward()
                optimizer.step()
                average.weight.data.lerp_(model[2].weight.data, 0.5)
                change(step, base.weight)
        return dict(model.state_dict()), dict(average.state_dict())

    return train


def test_a_base_is_written_once_and_a_moving_average_every_time(tmp_path: Path) -> None:
    model, average = assert_resumes_exactly(trainer(lambda *_: None), tmp_path, [2, 4])
    assert len(sizes(tmp_path / "stopped", "frozen")) == 1
    assert max(sizes(tmp_path / "stopped", "checkpoints")) < BASE_BYTES / 4
    loaded = relight.load(tmp_path / "stopped")
    assert bits((loaded["model"], loaded["average"])) == bits((model, average))


@pytest.mark.parametrize("how", ["through_data", "thawed", "replaced"])
def test_a_base_that_changes_late_comes_back_changed(tmp_path: Path, how: str) -> None:
    def change(step: int, weight: nn.Parameter) -> None:
        if step == 2 and how == "through_data":
            weight.data[17, 3] += 1
        elif step == 2 and how == "thawed":
            weight.requires_grad_(True)
        elif step == 2:
            weight.data = weight.data * 2

    assert_resumes_exactly(trainer(change), tmp_path, [1, 4, 5])
    assert sizes(tmp_path / "stopped", "frozen")


def test_a_model_with_nothing_frozen_gets_no_folder_for_it(tmp_path: Path) -> None:
    assert_resumes_exactly(trainer(lambda *_: None, frozen=False), tmp_path, [2])
    assert not (tmp_path / "stopped/frozen").exists()


ON_A_GPU = """
import relight
relight.supervise(seed=0)
import copy, torch
base = torch.nn.Linear(512, 512).cuda().requires_grad_(False)
head = torch.nn.Linear(512, 8).cuda()
average = copy.deepcopy(head).requires_grad_(False)
optimizer = torch.optim.AdamW(head.parameters())
with relight.Run("run", base=base, head=head, average=average, optimizer=optimizer) as run:
    for step in run.steps(60):
        optimizer.zero_grad()
        head(base(torch.randn(4, 512, device="cuda"))).square().mean().backward()
        optimizer.step()
        average.weight.data.lerp_(head.weight.data, 0.1)
        if step == 30:
            base.bias.data += 1
    print(run.digest())
"""


@pytest.mark.gpu
def test_on_a_gpu_faults_change_no_bit_of_what_was_frozen(tmp_path: Path) -> None:
    (tmp_path / "train.py").write_text(ON_A_GPU)
    expected = python("train.py", cwd=tmp_path, RELIGHT_DIR="undisturbed").stdout
    inject = "illegal_address@20,illegal_address@40"
    done = python("train.py", cwd=tmp_path, RELIGHT_INJECT=inject, RELIGHT_SNAPSHOT_EVERY=1)
    assert done.returncode == 0 and done.stdout == expected
    assert [fault["tier"] for fault in status(tmp_path / "run")["faults"]] == ["device"] * 2
    assert max(sizes(tmp_path / "run", "checkpoints")) < 512 * 512
