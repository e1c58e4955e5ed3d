"""Tells the audit of each step's loss, without making the host wait for the GPU."""

from typing import Any

import torch

from .._loops.audit import Audit


class Losses:
    """A loss on the GPU is reported a step late."""

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self._coming: tuple[torch.Tensor, Any] | None = None  # And the event of its arrival.

    def report(self, loss: Any) -> None:
        if not torch.is_tensor(loss) or loss.numel() != 1:
            return
        if not loss.is_cuda:
            return self._audit.report_loss(float(loss.detach()))
        if self._coming:
            self._coming[1].synchronize()
            self._audit.report_loss(float(self._coming[0]))
        on_host = loss.detach().to("cpu", non_blocking=True)
        stream: Any = torch.cuda.current_stream(loss.device)
        self._coming = on_host, stream.record_event()
