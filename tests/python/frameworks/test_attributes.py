"""What is kept of a script's own objects, and what happens where that cannot be done."""

import collections
import csv
import io
import itertools
import random
import re

import attempts
import pytest
import torch
from commands import MISUSE, refused

import relight
from relight._state.tree import refuse_unstorable
from relight._unedited.attributes import Attributes
from relight._unedited.files import Files
from relight._unedited.run import LenientRun

total = 0


class Meter:
    def __init__(self):
        self.sum = 0.0


class Hooks:
    made = 0

    def __init__(self, model, folder):
        self.model, self.folder, self.generator = model, folder, random.Random(1)
        self.meters, self.losses = {"loss": Meter()}, []
        self.counts, self.alias = collections.defaultdict(int), self.losses
        self.shadow = {"weight": model.weight.detach().clone()}

    def step(self, step):
        global total
        total += step
        Hooks.made += 1
        self.model.rate = self.generator.random()
        self.meters["loss"].sum += self.model.rate
        self.losses.append(torch.tensor(step))
        self.counts[step % 2] += 1
        self.shadow["weight"].data.add_(self.model.rate)
        if step == 1:
            self.best = step


def test_whatever_the_scripts_code_changes_comes_back(tmp_path):
    def train(dir):
        torch.manual_seed(0)
        model, calls = torch.nn.Linear(1, 1), 0
        hooks = Hooks(model, folder := str(random.random()))

        def collate():
            nonlocal calls
            calls += 1

        with relight.Run(dir, model=model) as run:
            roots = {"hooks": hooks, "collate": collate}
            run.state.script = Attributes(roots, model, run._tracker.walks(), "", True)
            for step in run.steps(6):
                hooks.step(step)
                collate()
        assert hooks.folder == folder and hooks.alias is hooks.losses
        values = [hooks.meters["loss"].sum, hooks.losses, dict(hooks.counts), hooks.shadow]
        return [total, Hooks.made, calls, hooks.best, model.rate, *values]

    assert attempts.assert_resumes_exactly(train, tmp_path, [1, 3, 5])[:3] == [15, 6, 6]


@pytest.mark.quick
@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_file_has_each_row_once(mode, tmp_path):
    path = tmp_path / "log"

    def attempt(saved, rows, snapshot_at):
        hooks = Hooks(model := torch.nn.Linear(1, 1), "")
        with path.open(mode) as file:
            hooks.log = csv.DictWriter(file, ["step"])
            hooks.log.writeheader()
            files = Files(Attributes({"hooks": hooks}, model, [], "", True).files, bool)
            files.load_state_dict(saved)
            for row in rows:
                hooks.log.writerow({"step": row})
                if row == snapshot_at:
                    saved = files.state_dict()
        return saved

    saved = attempt(attempt({}, range(5), 1), range(2, 4), 2)
    saved = attempt(saved, range(3, 7), 6)
    assert path.read_text().split() == ["step", *"0123456"]
    path.unlink()  # As on a new machine.
    attempt(saved, [], None)
    assert path.read_text().split() == ["step", *"0123456"]
    if mode == "a":
        path.write_bytes(path.read_bytes() + b"another's\n")
        attempt(saved, [7], 7)
        assert path.read_text().split() == ["step", *"0123456", "another's", "7"]


@pytest.mark.quick
def test_an_iterator_is_an_obstacle():
    hooks = Hooks(model := torch.nn.Linear(1, 1), "")
    hooks.batches = itertools.cycle([1, 2])
    with refused(MISUSE, "hooks.batches"):
        Attributes({"hooks": hooks}, model, [], "", True)


@pytest.mark.quick
def test_a_swapped_function_is_an_obstacle_and_a_late_handle_is_none():
    hooks = Hooks(model := torch.nn.Linear(1, 1), "")
    hooks.loss, hooks.compiled = torch.nn.functional.mse_loss, None
    kept = Attributes({"hooks": hooks}, model, [], "", True)
    hooks.log, hooks.compiled, hooks.pattern = io.StringIO(), lambda: 0, re.compile("")
    hooks.undo = [lambda: 0, {"a": re.compile("")}]
    refuse_unstorable(kept, "kept")
    hooks.loss = torch.nn.functional.l1_loss
    with refused(MISUSE, "hooks.loss"):
        refuse_unstorable(kept, "kept")


@pytest.mark.parametrize("obstacle", ["tracking", "optimizer", "shape"])
def test_the_loop_goes_on_after_an_obstacle(obstacle, tmp_path):
    def train(dir):
        model, heard, seen = torch.nn.Linear(64, 128), [], []
        model.weight.requires_grad = False  # So there is a frozen entry.
        other = torch.optim.SGD([torch.zeros(1)])
        with LenientRun(str(dir), {"snapshot_every": 1}, False, heard.append, id) as run:
            run.track(model=model, more=object() if obstacle == "tracking" else [])
            for _ in run.epochs(2):
                for batch in run.batches(3):
                    seen.append(batch)
                    if obstacle == "optimizer":
                        other.step()
                    if obstacle == "shape":
                        model.bias = torch.nn.Parameter(torch.zeros(len(seen)))
        return seen, len(heard)

    assert attempts.to_the_end(train, tmp_path / "run") == ([0, 1, 2] * 2, 1)
