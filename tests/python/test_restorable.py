"""What is saved can be restored, or is refused early."""

import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from attempts import assert_resumes_exactly, to_the_end
from commands import MISUSE, refused
from torch import nn

import relight
from relight._frameworks.torch import generators, gpu, tensors


def update(model: nn.Module, optimizer: Any) -> None:
    optimizer.zero_grad()
    model(torch.randn(4, 2)).square().mean().backward()
    optimizer.step()


def refusal(make: Any, step: Any, dir: Path) -> tuple[int, str]:
    """How many of 100 steps were begun, and the error."""

    def train(dir: Path) -> Any:
        tracked, begun = make(), 0
        try:
            with relight.Run(dir, it=tracked, options={"snapshot_every": 1}) as run:
                for _ in run.steps(100):
                    begun += 1
                    step(tracked)
        except relight.Error as error:
            return begun, str(error)
        return begun, ""

    return to_the_end(train, dir)


class ExtraKey(nn.Linear):
    def _save_to_state_dict(self, into: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(into, prefix, keep_vars)
        into[f"{prefix}scale"] = torch.ones(1)


class Average:
    """Its load_state_dict works only on one that has been used, which a new worker's has not."""

    mean: Any = None

    def add(self) -> None:
        self.mean = torch.ones(2)

    def state_dict(self) -> Any:
        return {"mean": self.mean}

    def load_state_dict(self, state: Any) -> None:
        if state["mean"] is not None:
            self.mean.copy_(state["mean"])


class Misspelled(torch.optim.Adam):
    def load_state_dict(self, state: Any) -> None:
        super().load_state_dict(state["optimiser"])


def widen(model: Any) -> None:
    model.weight = nn.Parameter(torch.zeros(3, 2))


def unloadable() -> Any:
    relight.register(slice, lambda value: [value.stop], lambda saved: slice(saved["stop"]))
    return [slice(3)]


@pytest.mark.parametrize(
    ("make", "step", "begun", "words"),
    [
        (lambda: ExtraKey(200, 200), id, 0, 'Unexpected key(s) in state_dict: "scale"'),
        (lambda: Misspelled([nn.Parameter(torch.ones(1))]), id, 0, "KeyError: 'optimiser'"),
        (unloadable, id, 0, "'it/0' back"),
        (Average, Average.add, 1, "has no attribute 'copy_'"),
        (lambda: nn.Linear(2, 2), widen, 1, "float32[2, 2] when the loop began, and is float32[3"),
        (
            nn.Sequential,
            lambda model: model.append(nn.PReLU()),
            1,
            "'it/0.weight' back: it was not",
        ),
    ],
)
def test_state_that_cannot_come_back_is_refused_at_once(
    tmp_path: Path, make: Any, step: Any, begun: int, words: str
) -> None:
    steps, error = refusal(make, step, tmp_path)
    assert words in error and "a restore could not bring" in error
    assert steps == begun


def test_the_trial_of_a_load_leaves_the_trainer_alone(tmp_path: Path) -> None:
    class Lossy:
        def __init__(self, size: int, locks: bool) -> None:
            self.values, self.inner = torch.rand(size), SimpleNamespace(loads=[])
            self.lock, self.locks = threading.Lock(), locks

        def state_dict(self) -> Any:
            return {"values": self.values.half()}

        def load_state_dict(self, state: Any) -> None:
            self.values.copy_(state["values"])
            self.inner.loads.append(torch.rand(1))
            if self.locks:
                with self.lock:
                    pass

    def train(dir: Path) -> None:
        objects = [Lossy(3, False), Lossy(100_000, False), Lossy(3, True)]
        before, generator = [each.values.clone() for each in objects], torch.get_rng_state()
        with relight.Run(dir, objects=objects) as run:
            for _ in run.steps(20):
                pass
        assert all(each.values.equal(old) for each, old in zip(objects, before, strict=True))
        assert not any(each.inner.loads for each in objects)
        assert torch.get_rng_state().equal(generator)

    to_the_end(train, tmp_path)


@pytest.mark.parametrize("named", [False, True])
def test_groups_added_in_the_loop_come_back(tmp_path: Path, named: bool) -> None:
    def train(dir: Path) -> Any:
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 1))
        model[:2].requires_grad_(False)
        members = nn.Module.named_parameters if named else nn.Module.parameters
        optimizer = torch.optim.Adam(members(model[2]))
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
        with relight.Run(dir, optimizer=optimizer, model=model, scheduler=scheduler) as run:
            for epoch in run.epochs(4):
                if epoch in (1, 2):
                    thawed = members(model[2 - epoch].requires_grad_(True))
                    optimizer.add_param_group({"params": thawed, "lr": 0.01 * epoch})
                    scheduler.base_lrs.append(0.01 * epoch)
                    scheduler.lr_lambdas.append(scheduler.lr_lambdas[0])
                for _ in run.batches(3):
                    update(model, optimizer)
                    scheduler.step()
        return dict(model.state_dict()), optimizer.state_dict()

    state = assert_resumes_exactly(train, tmp_path, [2, 3, 4, 5, 7, 10])[1]
    assert len(state["param_groups"]) == 3


def test_a_group_from_no_tracked_model_is_refused(tmp_path: Path) -> None:
    steps, error = refusal(
        lambda: torch.optim.SGD(nn.Linear(2, 1).parameters()),
        lambda optimizer: optimizer.add_param_group({"params": nn.Linear(2, 1).parameters()}),
        tmp_path,
    )
    assert steps == 1 and "a parameter that is in no tracked model" in error


@pytest.mark.parametrize("made_in_the_loop", [False, True])
def test_an_untracked_optimizer_is_named(tmp_path: Path, made_in_the_loop: bool) -> None:
    def train(dir: Path) -> None:
        model = nn.Linear(2, 1)
        forgotten = None if made_in_the_loop else torch.optim.RMSprop(model.parameters())
        with relight.Run(dir, model=model) as run:
            for step in run.steps(9):
                assert step <= made_in_the_loop
                forgotten = forgotten or torch.optim.RMSprop(model.parameters())
                forgotten.step()

    with refused(MISUSE, r"RMSprop 'forgotten' at .*test_restorable.py:\d+"):
        to_the_end(train, tmp_path)


def test_optimizers_that_lose_nothing_are_not_refused(tmp_path: Path) -> None:
    class Learner:
        def __init__(self, model: nn.Module) -> None:
            self.optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def state_dict(self) -> Any:
            return self.optimizer.state_dict()

        def load_state_dict(self, state: Any) -> None:
            self.optimizer.load_state_dict(state)

    def train(dir: Path) -> Any:
        model = nn.Linear(2, 1)
        learner, afterwards = Learner(model), torch.optim.Adam(model.parameters())
        with relight.Run(dir, model=model, learner=learner) as run:
            for _ in run.steps(4):
                update(model, learner.optimizer)
                for_this_step = torch.optim.Adam(model.parameters())
                update(model, for_this_step)
                update(model, for_this_step)
            update(model, afterwards)
            run.digest()
        return dict(model.state_dict())

    assert_resumes_exactly(train, tmp_path, [2])


@pytest.mark.quick
def test_state_goes_to_the_gpu_that_holds_the_model(monkeypatch: pytest.MonkeyPatch) -> None:
    """Two stand-in GPUs, of which the first is current."""
    both = [torch.Generator().manual_seed(number) for number in range(2)]
    for name, value in {
        "is_initialized": lambda: True,
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "device_count": lambda: 2,
        "current_stream": lambda device: SimpleNamespace(cuda_stream=70 + device.index),
        "default_generators": both,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(gpu, "_seen", None)
    monkeypatch.setattr(tensors, "_empty", lambda form, device: device)
    weight: Any = SimpleNamespace(
        is_cuda=True,
        device=torch.device("cuda:1"),
        shape=(2,),
        dtype=torch.float32,
        requires_grad=False,
    )
    form = tensors._form(weight, [])
    assert tensors._new(form) == weight.device  # Though the script has made no tensor yet.

    monkeypatch.setattr(gpu, "_seen", None)
    assert tensors.TENSOR.streams([weight]) == (71,)
    assert tensors._new(form._replace(details={"device": "cuda"})) == weight.device
    saved = generators.global_state()
    drawn = [torch.rand(1, generator=each) for each in both]
    generators.set_global_state(saved)
    assert [torch.rand(1, generator=each) for each in both] == drawn

    weight.device = torch.device("cuda:0")  # On a machine with one GPU.
    tensors.TENSOR.streams([weight])
    generators.set_global_state(saved)
    assert tensors._new(form) == weight.device and torch.rand(1, generator=both[0]) == drawn[1]
