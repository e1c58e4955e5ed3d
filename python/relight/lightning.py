"""A callback that makes a Lightning Trainer survive faults.

Trainer(..., callbacks=[RelightCallback("runs/resnet")])
"""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _abi
from ._callbacks import adapter
from ._callbacks.lightning import loggers
from ._callbacks.lightning.fitting import Fitting

# The same package has two names, and either's Trainer takes either's callbacks.
if TYPE_CHECKING or (
    "pytorch_lightning" not in sys.modules and importlib.util.find_spec("lightning")
):
    from lightning.pytorch import Callback
else:
    from pytorch_lightning import Callback

__all__ = ["RelightCallback"]


class RelightCallback(adapter.Planned, Callback):  # type: ignore[misc, unused-ignore]
    """Keeps the state of `Trainer.fit` in the run directory `dir`, and resumes from it.

    The arguments are those of `relight.Run`. Further keywords name state of your own.
    """

    _pathless: Sequence[Any] = ()

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # They are set up after this, and then choose a new version_N folder in every attempt.
        self._pathless = [c for c in trainer.checkpoint_callbacks if vars(c).get("dirpath") is None]

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        # A Tuner's trial runs are over by now.
        if _first_callback(trainer) is not self or not self._plan.claim():
            return
        kinds = {cls.__name__ for cls in type(trainer.strategy).__mro__}
        if trainer.world_size > 1 and ("DDPStrategy" not in kinds or "DeepSpeedStrategy" in kinds):
            raise _abi.Error(
                "on several ranks, Relight's callback supports DDP, and not "
                f"{type(trainer.strategy).__name__}. For FSDP2, use relight.Run in a loop of your own."
            )
        loop = trainer.fit_loop
        adapter.require(loop, "Lightning 2.6 or one like it", "on_iteration_done", "setup_data")

        def run() -> None:
            del loop.run
            Fitting(trainer, list(self._pathless)).run(self._plan)

        loop.run = run


def _first_callback(trainer: Any) -> RelightCallback | None:
    ours = (each for each in trainer.callbacks if isinstance(each, RelightCallback))
    return None if trainer.fast_dev_run else next(ours, None)


def _plan_of(trainer: Any) -> adapter.Plan | None:
    callback = _first_callback(trainer)
    return callback._plan if callback and callback._plan.is_free() else None


loggers.install(_plan_of)


def _for_an_unedited_script() -> RelightCallback:
    """Its directory is named after the command line, so that another experiment gets another."""
    digest = hashlib.sha256(os.fsencode("\0".join(sys.argv))).hexdigest()[:8]
    return RelightCallback(f".relight/{Path(sys.argv[0]).stem}-{digest}")
