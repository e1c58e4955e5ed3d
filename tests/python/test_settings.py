"""A restore never silently overrules the script's rates and schedules."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from attempts import assert_resumes_exactly, stop_at, to_the_end
from torch.optim import lr_scheduler as schedulers

import relight

ALLOWED = {"RELIGHT_ALLOW_CHANGES": 1}


def linear(optimizer: Any, steps: int) -> Any:
    config = SimpleNamespace(total=steps)
    return schedulers.LambdaLR(optimizer, lambda step: 1 - step / config.total)


def warm_then_cosine(optimizer: Any, steps: int) -> Any:
    parts = [schedulers.LinearLR(optimizer, 0.1), schedulers.CosineAnnealingLR(optimizer, steps)]
    return schedulers.SequentialLR(optimizer, parts, [2])


SCHEDULES = {
    "config.total": linear,
    "T_max": schedulers.CosineAnnealingLR,
    "total_steps": lambda optimizer, steps: schedulers.OneCycleLR(optimizer, 0.5, steps),
    "T_max of part 1": warm_then_cosine,
}


def trainer(lr: Any = 0.1, decay: float = 0.0, steps: int = 6, schedule: Any = None) -> Any:
    """It gives the settings of each step that this process has done."""

    def train(dir: Path) -> Any:
        optimizer = torch.optim.AdamW(torch.nn.Linear(2, 1).parameters(), lr, weight_decay=decay)
        scheduler = schedule and schedule(optimizer, steps)
        group, used = optimizer.param_groups[0], []
        with relight.Run(dir, optimizer=optimizer, scheduler=[scheduler]) as run:
            for step in run.steps(steps):
                used.append((float(group["lr"]), group["weight_decay"], group["betas"]))
                optimizer.step()
                if scheduler:
                    scheduler.step()
                elif step == 2:
                    group["lr"] *= 0.5
        return used

    return train


def refused(train: Any, dir: Path) -> str:
    checkpoints = sorted(dir.glob("checkpoints/*"))
    with pytest.raises(relight.Error, match="RELIGHT_ALLOW_CHANGES=1") as refusal:
        to_the_end(train, dir)
    assert refusal.value.exit_code == 65 and sorted(dir.glob("checkpoints/*")) == checkpoints
    return str(refusal.value)


@pytest.mark.parametrize("stop", [2, 4])
@pytest.mark.parametrize("number", [float, lambda lr: torch.tensor(lr, dtype=torch.float64)])
def test_another_rate_or_decay_is_refused_or_takes_effect(
    tmp_path: Path, stop: int, number: Any
) -> None:
    edited = trainer(number(0.004), 0.25)
    expected = to_the_end(edited, tmp_path / "undisturbed")
    stop_at(stop, trainer(number(0.1)), dir := tmp_path / "run")
    error = refused(edited, dir)
    assert "lr 0.004 instead of 0.1" in error and "weight_decay 0.25 instead of 0.0" in error
    assert to_the_end(edited, dir, **ALLOWED) == expected[stop:]
    assert to_the_end(edited, dir) == []  # They are the run's own now.


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_longer_schedule_is_refused_or_goes_on_at_its_rates(tmp_path: Path, name: str) -> None:
    longer = trainer(steps=11, schedule=SCHEDULES[name])
    expected = to_the_end(longer, tmp_path / "undisturbed")
    to_the_end(trainer(schedule=SCHEDULES[name]), dir := tmp_path / "run")
    assert f"{name} 11 instead of 6" in refused(longer, dir)
    assert to_the_end(longer, dir, **ALLOWED) == expected[6:]


def test_a_new_rate_under_a_schedule_takes_effect(tmp_path: Path) -> None:
    edited = trainer(0.02, schedule=warm_then_cosine)
    expected = to_the_end(edited, tmp_path / "undisturbed")
    stop_at(3, trainer(schedule=warm_then_cosine), dir := tmp_path / "run")
    assert "lr 0.02 instead of 0.1" in refused(edited, dir)
    assert to_the_end(edited, dir, **ALLOWED) == expected[3:]


def test_what_the_run_itself_has_changed_is_restored(tmp_path: Path) -> None:
    stop_at(4, trainer(), tmp_path)
    assert [used[0] for used in to_the_end(trainer(), tmp_path, **ALLOWED)] == [0.05, 0.05]


def test_a_script_that_first_loads_its_own_latest_checkpoint_is_not_refused(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters(), 0.1)
        plateau = schedulers.ReduceLROnPlateau(optimizer, patience=0)
        if (own := dir.with_suffix(".pt")).exists():
            for each, state in zip((optimizer, plateau), torch.load(own), strict=True):
                each.load_state_dict(state)
        with relight.Run(dir, optimizer=optimizer, plateau=plateau) as run:
            for _ in run.steps(5):
                plateau.step(1.0)
                torch.save([optimizer.state_dict(), plateau.state_dict()], own)
        return optimizer.state_dict()

    assert_resumes_exactly(train, tmp_path, [3])


def test_an_added_group_follows_a_longer_schedule(tmp_path: Path) -> None:
    def lasting(total: int) -> Any:
        def train(dir: Path) -> Any:
            model = torch.nn.Linear(1, 1)
            optimizer = torch.optim.SGD([model.weight], 0.1)
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total)
            with relight.Run(dir, model=model, optimizer=optimizer, scheduler=scheduler) as run:
                for step in run.steps(total):
                    if step == 0:
                        optimizer.add_param_group({"params": [model.bias], "lr": 0.01})
                    rates = [group["lr"] for group in optimizer.param_groups]
                    optimizer.step()
                    scheduler.step()
            return rates

        return train

    to_the_end(lasting(4), tmp_path / "run")
    longer = to_the_end(lasting(8), tmp_path / "run", RELIGHT_ALLOW_CHANGES=1)
    assert longer == pytest.approx(to_the_end(lasting(8), tmp_path / "from the start"))


def test_an_optimizer_that_an_earlier_run_has_lowered_is_no_change(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        for total in (2, 4):  # As a cell that is run again.
            with relight.Run(dir, model=model, optimizer=optimizer) as run:
                for _ in run.steps(total):
                    optimizer.param_groups[0]["lr"] /= 2
            relight._abi.library().relight_program_ended(0)
        return optimizer.param_groups[0]["lr"]

    assert to_the_end(train, tmp_path) == 1 / 16
