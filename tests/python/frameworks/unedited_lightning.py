"""A Lightning script that knows nothing of Relight, and seeds nothing."""

import pytorch_lightning
import torch
from torch.utils.data import DataLoader, random_split


class Model(pytorch_lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("trained", torch.zeros(24, dtype=torch.int64))
        self.register_buffer("validated", torch.zeros(24, dtype=torch.int64))

    def training_step(self, batch):
        self.trained[batch] += 1
        return self.weight

    def validation_step(self, batch):
        self.validated[batch] += not self.trainer.sanity_checking

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


training, validation = random_split(range(24), [16, 8])
model = Model()
trainer = pytorch_lightning.Trainer(max_epochs=3, accelerator="cpu", enable_progress_bar=False)
trainer.fit(model, DataLoader(training, 2, shuffle=True), DataLoader(validation, 2))
uses = set(zip(model.trained.tolist(), model.validated.tolist()))
print("weight", model.weight.item(), "uses", sorted(uses))
