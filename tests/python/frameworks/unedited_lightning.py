"""A Lightning script that knows nothing of Relight, and seeds nothing before its split.

It crashes once in each of its two fits, and once after them, unless its argument is "calm".
"""

import os
import random
import sys
from pathlib import Path

import numpy as np
import pytorch_lightning
import torch
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torch.utils.data import DataLoader, random_split


def crash_once(name):
    if sys.argv[1:] != ["calm"] and not Path(f"{name}.crashed").exists():
        Path(f"{name}.crashed").touch()
        os.abort()


def note(*words):
    with open("notes", "a") as notes:
        print(*words, file=notes)


class Model(pytorch_lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.lr, self.calls, self.factor = 1, 0, 1

    def training_step(self, batch):
        self.calls += 1
        self.log("calls", float(self.calls))
        return self.weight * ((self.calls % 5) * self.factor + batch)

    def test_step(self, batch):
        self.log("tested", self.weight)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class Schedule(pytorch_lightning.Callback):
    def __init__(self, name):
        self.name, self.epochs = name, 0

    def on_train_epoch_start(self, trainer, module):
        self.epochs += 1
        module.factor = self.epochs

    def on_train_batch_end(self, trainer, *_):
        if self.name and trainer.global_step == 11:
            crash_once(self.name)
        note("step", self.name, trainer.global_step)


def trainer(name):
    return pytorch_lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        callbacks=[Schedule(name)],
        logger=CSVLogger("logs") if name else False,
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def augmented(_):
    return torch.randint(9, ()) + random.randrange(9) + np.random.randint(9)


training, _ = random_split(range(24), [16, 8])
generators = (random, random.Random(), np.random, np.random.default_rng())
note("split", *training.indices, *(each.random() for each in generators))
pytorch_lightning.seed_everything(0, workers=True)
loader = DataLoader(training, 2, shuffle=True, num_workers=2, collate_fn=augmented)
model = Model()
Tuner(trainer("")).lr_find(Model(), loader, num_training=3, update_attr=False)
for name in ("first", "second"):
    (fitted := trainer(name)).fit(model, loader)
    fitted.test(model, DataLoader(range(2), 2), verbose=False)
crash_once("after")
print("weight", model.weight.item(), "calls", model.calls)
