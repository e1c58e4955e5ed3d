"""Steps that go wrong with no error, in Python's loops."""

import io
from functools import partial

import attempts
import pytest
import torch
import tqdm
from commands import digest_in, faults_in, protected, script
from torch.utils.data import DataLoader, Dataset
from torchdata.stateful_dataloader import StatefulDataLoader

import relight


class Noisy(Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.full((4,), index / 12) + torch.randn(4)


def train(dir, loop):
    layers = [torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.3)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)
    logged, bar = {}, partial(tqdm.tqdm, file=io.StringIO())

    def step(number, batch):
        batch *= 2  # A repeat must get the batch as it was.
        loss = model(batch).square().mean()
        loss.backward()
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        run.state.total = getattr(run.state, "total", 0) + loss.item()
        if not relight.is_repeat():
            logged[run.step] = number, model[0].weight.detach().clone()
            if number == 3:
                torch.rand(1)  # As an evaluation's loader would.

    with relight.Run(dir, model=model, optimizer=optimizer, schedule=schedule) as run:
        if loop == "steps":
            for number in (shown := bar(run.steps(12))):
                step(number, torch.randn(3, 4))
            logged["bar"] = shown.n
        elif loop == "own":
            number = run.restore(12)
            while not run.finished:
                step(number, torch.randn(3, 4))
                number = run.step_done()
        elif loop == "epochs":
            for number in run.epochs(12):
                step(number, torch.randn(3, 4))
        else:
            loader = (DataLoader if loop == "batches" else StatefulDataLoader)(Noisy(), 3, True)
            for _ in run.epochs(3):
                for number, batch in enumerate(bar(run.batches(loader))):
                    step(number, batch)
        return model.state_dict(), run.state.total, logged


@pytest.mark.parametrize("loop", ["steps", "own", "epochs", "batches", "stateful"])
def test_a_flipped_bit_is_undone_in_each_loop(loop, tmp_path, capfd):
    attempts.assert_audit_undoes_flips(partial(train, loop=loop), tmp_path, [1, 5], capfd)


def test_a_batch_that_is_tracked_state_is_trained_and_not_its_copy(tmp_path):
    clients = [{"weights": torch.zeros(2), "rounds": 0} for _ in range(3)]
    with relight.Run(tmp_path / "run", clients=clients, options={"audit": 100}) as run:
        for _ in run.epochs(2):
            for client in run.batches(clients):
                client["weights"] += 1
                client["rounds"] += 1
    assert [(each["weights"].tolist(), each["rounds"]) for each in clients] == [([2, 2], 2)] * 3


TRAINER = """
    import os, sys, numpy as np
    weights = np.zeros(4)

    def once(name, step):
        if os.environ.get(name) != str(step) or os.path.exists(name):
            return False
        return not open(name, "w").close()

    with relight.Run(sys.argv[1], weights=weights) as run:
        for _ in run.epochs(2):
            for batch in run.batches(range(20)):
                weights[:2] += batch
                weights[0] += 100 * once("STRAY", run.step)
                run.metric("loss", loss := 1 + weights[0] - weights[1])
                if once("REJECT", run.step):
                    relight.reject_step("it looks wrong")
                if np.isnan(loss):
                    sys.exit("the loss is NaN")
        print("state digest", run.digest())
"""


def test_a_jump_a_rejected_step_and_an_own_nan_guard_each_end_with_the_same_bits(tmp_path):
    name = script(tmp_path, TRAINER)
    expected = digest_in(protected(name, "plain", cwd=tmp_path).wait())
    options = "--audit 0.001 --snapshot-every 1 --inject nan@35"
    output = protected(name, "run", cwd=tmp_path, options=options, STRAY=15, REJECT=30).wait()
    faults = [(fault["kind"], fault["step"]) for fault in faults_in(tmp_path / "run")]
    assert faults == [("corruption", 15), ("bad_step", 30), ("non_finite", 35)]
    assert digest_in(output) == expected
