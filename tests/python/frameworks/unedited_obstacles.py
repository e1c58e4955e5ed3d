"""Trainings that cannot be protected, each but the last in a fork. It crashes after the last."""

import os
import sys
import threading
import warnings
from pathlib import Path

import pytorch_lightning
import torch
from torch.utils.data import DataLoader


class Opaque:
    pass


class Model(pytorch_lightning.LightningModule):
    def __init__(self, turns_opaque=False):
        super().__init__()
        self.weight, self.turns_opaque = torch.nn.Parameter(torch.zeros(())), turns_opaque

    def training_step(self, batch):
        if self.turns_opaque and self.global_step == 2:
            self.kept = Opaque()
        return self.weight

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class Drawing(Model):
    def on_train_start(self):
        torch.manual_seed(0)
        self.drawn = []

    def training_step(self, batch):
        self.drawn += [batch, torch.rand(())]
        return self.weight * 0


class Noise:
    def __iter__(self):
        return (torch.rand(()) for _ in range(80))

    def __len__(self):
        return 80


class Finder(pytorch_lightning.callbacks.LearningRateFinder):
    def lr_find(self, *_):
        pass


def train(method="fit", turns_opaque=False, **settings):
    model = Model(turns_opaque)
    trainer = pytorch_lightning.Trainer(max_epochs=2, barebones=True, **settings)
    getattr(trainer, method)(model, DataLoader(range(4)))
    print("weight", model.weight.item(), file=sys.stderr)


def validation():
    train("validate")


def old():
    pytorch_lightning.__version__ = "2.1.4"
    train()


def insisting():
    os.environ["RELIGHT_LIGHTNING"] = "1"
    old()


def thread():
    (started := threading.Thread(target=train)).start()
    started.join()


def finder():
    train(callbacks=[Finder()])


def drawing():
    model = Drawing()
    pytorch_lightning.Trainer(max_epochs=1, barebones=True).fit(model, Noise())
    torch.manual_seed(0)
    assert model.drawn == [torch.rand(()) for _ in range(160)]
    print("weight", model.weight.item(), file=sys.stderr)


def unwritable():
    Path(".relight").touch()
    train()
    Path(".relight").unlink()


warnings.simplefilter("ignore")
torch.optim.SGD([torch.zeros(1)])  # Its imports take seconds.
for case in (validation, old, insisting, thread, unwritable, finder, drawing):
    print("case", case.__name__, file=sys.stderr)
    if os.fork() == 0:
        case()
        sys.exit()
    print("exit", os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr)
print("case late", file=sys.stderr)
train(turns_opaque=True)
os.abort()
