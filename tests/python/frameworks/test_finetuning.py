"""Lightning's callbacks that unfreeze a model while it trains."""

from pathlib import Path
from typing import Any

import attempts
import lightning
import pytest
import torch
from lightning.pytorch.callbacks import BackboneFinetuning
from torch import nn
from torch.utils.data import DataLoader

from relight.lightning import RelightCallback

pytestmark = pytest.mark.filterwarnings("ignore")


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.head = nn.Linear(4, 1)

    def training_step(self, batch: torch.Tensor) -> Any:
        return (self.head(self.backbone(batch)) - 1).square().mean()

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.head.parameters(), lr=0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]


class Thawing(BackboneFinetuning):
    def freeze_before_training(self, pl_module: Any) -> None:
        self.freeze(pl_module.backbone, train_bn=False)  # It stops the running statistics too.


def test_a_backbone_that_is_unfrozen_in_training_comes_back(tmp_path: Path) -> None:
    def fit(dir: Path) -> Any:
        model = Model()
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=4,
            callbacks=[Thawing(unfreeze_backbone_at_epoch=1), RelightCallback(dir)],
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        data: Any = torch.arange(36.0).view(9, 4).sin()
        trainer.fit(model, DataLoader(data, 3, shuffle=True))
        return dict(model.state_dict()), trainer.optimizers[0].state_dict()

    weights, state = attempts.assert_resumes_exactly(fit, tmp_path, [2, 3, 4, 7])
    assert len(state["param_groups"]) == 2 and weights["backbone.1.num_batches_tracked"] == 9
