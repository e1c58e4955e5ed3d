"""Each way in which a PyTorch resume is known to lose state, as a run that must keep its bits."""

import copy
import random
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from attempts import assert_resumes_exactly, bits, stop_at, to_the_end
from commands import MISMATCH, MISUSE, refused
from torch import nn

import relight


def network(width: int = 6) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1)
    )


def loss_of(model: Any, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return model(torch.randn(5, 4, dtype=dtype)).float().square().mean()


def step_once(model: Any, optimizer: Any, dtype: torch.dtype = torch.float32) -> None:
    optimizer.zero_grad()
    loss_of(model, dtype).backward()
    optimizer.step()


def adam_trainer(dir: Path, width: int = 6, wrap: Any = lambda model: model) -> Any:
    model = network(width)
    optimizer = torch.optim.AdamW(model.parameters())
    with relight.Run(dir, model=wrap(model), optimizer=optimizer) as run:
        for _ in run.steps(4):
            step_once(model, optimizer)
    return [p.detach() for p in model.state_dict().values()], optimizer.state_dict()


def test_every_generator_goes_on_where_it_was(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        seed = random.getrandbits(30)
        own = {
            "python": random.Random(seed),
            "numpy": np.random.default_rng(seed),
            "legacy": np.random.RandomState(seed),
            "torch": torch.Generator().manual_seed(seed),
        }
        python, numpy, legacy, generator = own.values()
        with relight.Run(dir, own=own) as run:
            run.state.drawn = []
            for _ in run.steps(4):
                run.state.drawn += [random.gauss(0, 1), np.random.randn(), torch.randn(1)]
                run.state.drawn += [python.gauss(0, 1), numpy.normal(), legacy.randn()]
                run.state.drawn.append(torch.randn(1, generator=generator))
        return run.state.drawn

    assert len(assert_resumes_exactly(train, tmp_path, [1, 3])) == 28


def test_adam_state_that_does_not_exist_before_the_first_step(tmp_path: Path) -> None:
    assert_resumes_exactly(adam_trainer, tmp_path, [0, 1, 3])


def test_scaler_scheduler_ema_and_best_are_not_reset(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        scaler.state_dict = None  # It would wait for the GPU.
        schedules = torch.optim.lr_scheduler
        warm = schedules.LambdaLR(optimizer, lambda step: (step + 1) / 3)
        stairs = schedules.MultiStepLR(optimizer, [1, 3])
        scheduler = schedules.SequentialLR(optimizer, [warm, stairs], [3])
        plateau = schedules.ReduceLROnPlateau(optimizer, patience=1)
        ema = torch.optim.swa_utils.AveragedModel(model)
        state = {"scaler": scaler, "schedulers": [scheduler, plateau], "ema": ema}
        with relight.Run(dir, model=model, optimizer=optimizer, **state) as run:
            run.state.best, run.state.best_weights = float("inf"), None
            for step in run.steps(9):
                optimizer.zero_grad()
                loss = loss_of(model)
                scaler.scale(loss * (float("inf") if step == 4 else 1)).backward()
                scaler.step(optimizer)
                scaler.update()
                scheduler.step()
                plateau.step(loss.item())
                ema.update_parameters(model)
                if loss.item() < run.state.best:
                    run.state.best = loss.item()
                    run.state.best_weights = copy.deepcopy(model.state_dict())
        kept = [model.state_dict(), ema.state_dict(), run.state.best, run.state.best_weights]
        return scaler.get_scale(), optimizer.param_groups[0]["lr"], kept

    assert assert_resumes_exactly(train, tmp_path, [0, 1, 3, 5, 8])[0] == 2.0**19
    assert relight.load(tmp_path / "stopped")["scaler"]["scale"] == 2.0**19


def test_tied_weights_stay_tied_and_are_stored_once(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        model = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 500, bias=False))
        model[1].weight = model[0].weight
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            for _ in run.steps(3):
                optimizer.zero_grad()
                model(torch.randint(500, (4,))).square().mean().backward()
                optimizer.step()
        assert model[1].weight is model[0].weight
        return model[1].weight.detach()

    assert_resumes_exactly(train, tmp_path, [2])
    loaded = relight.load(tmp_path / "stopped")["model"]
    assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr()
    for file in tmp_path.glob("stopped/checkpoints/*/*.safetensors"):
        assert 500 * 64 * 4 < file.stat().st_size < 2 * 500 * 64 * 4


def test_names_that_share_memory_at_first_may_part(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        data = torch.arange(12.0).reshape(4, 3)
        pair = dict.fromkeys("ab", torch.zeros(3))
        with relight.Run(dir, pair=pair) as run:
            run.state.batch = data[0]  # A restore must not write through this view.
            for step in run.steps(4):
                pair["b"] = pair["b"] + run.state.batch
                pair["a"] += 1
                run.state.batch, run.state.alias = data[(step + 1) % 4], pair["a"]
        return data, pair, run.state.alias is pair["a"]

    assert_resumes_exactly(train, tmp_path, [2, 3])


def test_compile_prefixes_do_not_matter(tmp_path: Path) -> None:
    def compiled(model: nn.Module) -> Any:
        wrapper = copy.copy(model)
        wrapper._modules = {**model._modules, "0": torch.compile(model[0], backend="eager")}
        return torch.compile(wrapper, backend="eager")

    expected = to_the_end(adam_trainer, tmp_path / "undisturbed")
    stop_at(1, lambda dir: adam_trainer(dir, wrap=compiled), tmp_path / "run")
    network().load_state_dict(relight.load(tmp_path / "run")["model"])
    stop_at(2, adam_trainer, tmp_path / "run", seed=1)
    resumed = to_the_end(lambda dir: adam_trainer(dir, wrap=compiled), tmp_path / "run", seed=2)
    assert bits(resumed) == bits(expected)


def test_bf16_weights_keep_fp32_optimizer_state(tmp_path: Path) -> None:
    class Master(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self) -> None:
            for p in self.param_groups[0]["params"]:
                master = self.state[p].setdefault("master", p.float())
                self.state[p]["count"] = self.state[p].get("count", 0) + 1
                p.copy_(master.add_(p.grad, alpha=-1e-3 / self.state[p]["count"]))

    def train(dir: Path) -> Any:
        model = network().bfloat16()
        optimizer = Master(model.parameters(), {})
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            for _ in run.steps(4):
                step_once(model, optimizer, torch.bfloat16)
        return model.state_dict(), optimizer.state_dict()

    assert_resumes_exactly(train, tmp_path, [2])


def test_channels_last_keeps_its_layout_and_loads_into_another(tmp_path: Path) -> None:
    def train(dir: Path, layout: Any = torch.channels_last) -> Any:
        model = nn.Conv2d(3, 4, (2, 3)).to(memory_format=layout)
        optimizer = torch.optim.Adam(model.parameters())
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            for _ in run.steps(3):
                optimizer.zero_grad()
                model(torch.randn(2, 3, 5, 5)).square().mean().backward()
                optimizer.step()
        moment = optimizer.state[model.weight]["exp_avg"]
        return model.weight.detach(), moment, model.weight.stride(), moment.stride()

    weight = assert_resumes_exactly(train, tmp_path, [2])[0]
    assert bits(relight.load(tmp_path / "stopped")["model"]["weight"]) == bits(weight)
    other = to_the_end(lambda dir: train(dir, torch.contiguous_format), tmp_path / "stopped", 5)
    assert bits(other[0]) == bits(weight) and other[0].is_contiguous()


def test_views_with_gaps_and_unusual_dtypes(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        whole, row, table = torch.zeros(4, 6), torch.zeros(3), np.zeros((3, 4))
        views = [whole[:, ::2], torch.rand(2, 3).t(), torch.rand(2, dtype=torch.complex64)]
        views += [torch.zeros(0, 3), torch.rand(()), table[:, 1], np.zeros(2, np.complex128)]
        others = [row.expand(2, 3), torch.rand(3).to(torch.float8_e4m3fnuz), torch.rand(3) > 0.5]
        with relight.Run(dir, views=list(views), others=others) as run:
            for _ in run.steps(3):
                for view in (*views, row):
                    view += random.random()
        return whole, row, table, views, others[1].float(), others[2]

    views = assert_resumes_exactly(train, tmp_path, [1, 2])[3]
    assert bits(relight.load(tmp_path / "stopped")["views"]) == bits(views)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradient_accumulation_resumes_between_micro_batches(
    tmp_path: Path, set_to_none: bool
) -> None:
    def train(dir: Path) -> Any:
        model = network()
        optimizer = torch.optim.Adam(model.parameters())
        loss_of(model).backward()  # As a rehearsal would leave them.
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            for step in run.steps(9):
                loss_of(model).backward()
                if step % 3 == 2:
                    optimizer.step()
                    optimizer.zero_grad(set_to_none)
        return model.state_dict()

    assert_resumes_exactly(train, tmp_path, [1, 3, 5, 7])


def test_spent_gradients_are_not_stored(tmp_path: Path) -> None:
    from safetensors import safe_open

    stop_at(2, adam_trainer, tmp_path)
    with safe_open(next(tmp_path.glob("checkpoints/*/*.safetensors")), "pt") as file:
        names = file.keys()
    assert {"model/0.weight", "optimizer/state/0/exp_avg"} <= set(names)
    assert not [name for name in names if "grad" in name]


def test_a_resume_needs_no_second_copy_of_the_state(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        model = nn.Linear(512, 512, bias=False)
        optimizer = torch.optim.Adam(model.parameters())
        size, address = model.weight.nbytes, model.weight.data_ptr()
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            run.state.spare = torch.zeros(512, 512)
            spare = weakref.ref(run.state.spare)
            with torch.profiler.profile(profile_memory=True) as profile:
                first = run.restore(2)
            grown = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
            assert model.weight.data_ptr() == address and (spare() is None) == run.resumed
            for _ in range(first, 2):
                model.weight.grad = torch.ones(512, 512)
                optimizer.step()
                run.step_done()
        return grown // size

    stop_at(1, train, tmp_path)
    assert to_the_end(train, tmp_path) == 3  # Adam's two moments, and the new spare.


def test_a_snapshot_keeps_no_old_tensor_alive(tmp_path: Path) -> None:
    def train(dir: Path) -> None:
        with relight.Run(dir, options={"snapshot_every": 1}) as run:
            run.state.x = torch.zeros(3)
            for _ in run.steps(3):
                old = weakref.ref(run.state.x)
                run.state.x = run.state.x + 1
                assert old() is None

    to_the_end(train, tmp_path)


def test_modules_with_extra_state_and_buffers_that_appear(tmp_path: Path) -> None:
    class Counting(nn.Linear):
        calls = 0

        def get_extra_state(self) -> Any:
            return {"calls": self.calls}

        def set_extra_state(self, state: Any) -> None:
            self.calls = state["calls"]

    def train(dir: Path) -> Any:
        counting, growing = Counting(2, 2), nn.Dropout()
        growing.register_buffer("seen", None)
        with relight.Run(dir, counting=counting, growing=growing) as run:
            for step in run.steps(4):
                counting.calls += 1
                new = growing(torch.rand(2))
                growing.seen = new if step == 0 else torch.cat([growing.seen, new])
                if step == 1:
                    growing.eval()
        return counting.state_dict(), growing.seen

    assert_resumes_exactly(train, tmp_path, [1, 3])


def test_frozen_parameters_are_written_once(tmp_path: Path) -> None:
    def train(dir: Path) -> Any:
        model = network(3000)
        model[0].requires_grad_(False)
        optimizer = torch.optim.SGD(model[3].parameters(), 1e-4)
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            run.freeze(model[0].parameters())
            for _ in run.steps(3):
                step_once(model, optimizer)
        return dict(model.state_dict())

    expected = assert_resumes_exactly(train, tmp_path, [1, 2])
    assert len(list(tmp_path.glob("stopped/frozen/*"))) == 1
    assert bits(relight.load(tmp_path / "stopped")["model"]) == bits(expected)


@pytest.mark.parametrize("hooked", [False, True])
def test_parameters_stay_frozen_or_thawed(tmp_path: Path, hooked: bool) -> None:
    def train(dir: Path) -> Any:
        model = network()
        if hooked:
            nn.utils.spectral_norm(model[3])
        model[0].requires_grad_(False)
        optimizer = torch.optim.AdamW(model.parameters())
        with relight.Run(dir, model=model, optimizer=optimizer) as run:
            for step in run.steps(4):
                if step == 1:
                    model[0].requires_grad_(True)
                    model[1].requires_grad_(False)
                step_once(model, optimizer)
        return dict(model.state_dict())

    assert_resumes_exactly(train, tmp_path, [2])


def test_another_model_is_refused_unless_a_partial_load_is_allowed(tmp_path: Path) -> None:
    stop_at(2, adam_trainer, tmp_path)
    with refused(MISMATCH, r"'model/0.weight' is F32\[6,4\] .* F32\[7,4\]"):
        to_the_end(lambda dir: adam_trainer(dir, 7), tmp_path)
    with refused(MISMATCH, "'model/3.weight'"):
        to_the_end(lambda dir: adam_trainer(dir, wrap=lambda model: model[:3]), tmp_path)
    partial = to_the_end(lambda dir: adam_trainer(dir, 7), tmp_path, RELIGHT_ALLOW_PARTIAL=1)
    assert [int(partial[1]["state"][number]["step"]) for number in (0, 5)] == [2, 4]


def test_load_gives_state_dicts_that_pytorch_takes(tmp_path: Path) -> None:
    weights, optimizer_state = to_the_end(adam_trainer, tmp_path)
    loaded = relight.load(tmp_path)
    assert set(loaded) == {"model", "optimizer", "state"}
    model = network()
    model.load_state_dict(loaded["model"])
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.load_state_dict(loaded["optimizer"])
    assert bits(list(model.state_dict().values())) == bits(weights)
    assert bits(optimizer.state_dict()) == bits(optimizer_state)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: nn.LazyLinear(3), "'it/weight': it is not initialized"),
        (lambda: [torch.eye(2).to_sparse()], "'it/0': it is sparse"),
        (lambda: torch.zeros(2, device="meta"), "device 'meta'"),
    ],
)
def test_tensors_without_plain_memory_are_refused(tmp_path: Path, make: Any, reason: str) -> None:
    with refused(MISUSE, reason):
        to_the_end(lambda dir: relight.Run(dir, it=make()).close(), tmp_path)


def scripted() -> nn.Module:
    return torch.jit.script(nn.Linear(4, 1))


def normed() -> nn.Module:
    return nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)), nn.PReLU())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("build", "optimize"),
    [
        (scripted, lambda params: torch.optim.LBFGS(params, 0.01, max_iter=2)),
        (normed, lambda params: torch.optim.NAdam(params, torch.tensor(0.01))),
        (network, lambda params: torch.optim.Adagrad([{"params": [p]} for p in params])),
    ],
    ids=["scripted_lbfgs", "spectral_norm_tensor_lr", "many_groups"],
)
def test_less_common_modules_and_optimizers(tmp_path: Path, build: Any, optimize: Any) -> None:
    def train(dir: Path) -> Any:
        model = build()
        optimizer = optimize(model.parameters())
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)

        def closure() -> torch.Tensor:
            optimizer.zero_grad()
            (loss := loss_of(model)).backward()
            return loss

        with relight.Run(dir, model=model, optimizer=optimizer, scheduler=scheduler) as run:
            for _ in run.steps(4):
                optimizer.step(closure)
                scheduler.step()
        return model.state_dict(), optimizer.state_dict()

    assert_resumes_exactly(train, tmp_path, [1, 3])


def test_a_lone_tensor_of_another_shape_is_refused_and_not_left_as_it_is(tmp_path: Path) -> None:
    def train(dir: Path, size: int = 2) -> None:
        with relight.Run(dir, total=torch.zeros(size)) as run:
            list(run.steps(4))

    stop_at(2, train, tmp_path)
    with refused(MISMATCH, "total"):
        to_the_end(lambda dir: train(dir, 3), tmp_path)
