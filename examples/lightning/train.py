"""Trains a small convolutional network with Lightning. It knows nothing of Relight.

relight run -- python train.py
"""

import hashlib

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(3, 8, 3),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(8 * 6 * 6, 10),
        )

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.net(images), labels)

    def validation_step(self, batch: list[Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.net(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self) -> tuple[list, list]:
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)]


def train() -> str:
    lightning.seed_everything(1)
    labels = torch.arange(512) % 10
    images = torch.randn(10, 3, 8, 8)[labels] + 2 * torch.randn(
        512, 3, 8, 8
    )  # Patterns under noise.
    training, validation = random_split(TensorDataset(images, labels), [384, 128])

    model = Classifier()
    trainer = lightning.Trainer(
        max_epochs=4,
        devices=1,
        accumulate_grad_batches=2,
        precision="16-mixed" if torch.cuda.is_available() else "32-true",
        deterministic=True,  # Recovery does not need it. Ending with the same bits does.
        logger=False,
        enable_checkpointing=False,
        callbacks=[EarlyStopping("accuracy", mode="max")],
    )
    trainer.fit(model, DataLoader(training, 32, shuffle=True), DataLoader(validation, 64))

    print(f"accuracy {trainer.callback_metrics['accuracy']:.3f}")
    weights = b"".join(each.cpu().numpy().tobytes() for each in model.state_dict().values())
    return hashlib.sha256(weights).hexdigest()[:16]


if __name__ == "__main__":
    print("state digest", train())
