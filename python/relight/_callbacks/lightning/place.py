"""Where a fit stands, beyond what Lightning's own counters say."""

import dataclasses

import torch


@dataclasses.dataclass
class Place:
    in_epoch: bool = False
    batches_over: bool = False
    last_batch_open: bool = False  # Its validation is still to come.
    from_ckpt_path: bool = False  # In such an epoch, Lightning steps no plateau scheduler.
    batches_ahead: int = 0  # Added to Lightning's count of this epoch, as their size changed.
    before_draws: torch.Tensor | None = None  # The generator, if this epoch's pass has drawn early.
    reads_as_plain: bool = True  # Older runs go on as they began.
