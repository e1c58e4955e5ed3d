"""A callback that makes a Lightning Trainer survive faults.

Trainer(..., callbacks=[RelightCallback("runs/resnet")])
"""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _abi
from ._callbacks import adapter, versions
from ._callbacks.lightning import fetcher, loggers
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
        is_tuned = any(hasattr(each, "_early_exit") for each in trainer.callbacks)
        if stage == "fit" and _plan_of(trainer) is self._plan and not is_tuned:
            # A module that asks for the number of steps has Lightning make its loaders early.
            trainer.fit_loop.setup_data = functools.partial(_set_up_data_early, trainer.fit_loop)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if _first_callback(trainer) is not self:
            return
        vars(trainer.fit_loop).pop("setup_data", None)
        if error := _obstacle(trainer, pl_module):
            raise error
        loop = trainer.fit_loop  # A Tuner's trial runs are over by now.

        def run() -> None:
            del loop.run
            Fitting(trainer, list(self._pathless)).run(self._plan)

        loop.run = run

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        for name in ("setup_data", "run"):  # If it came before them.
            vars(trainer.fit_loop).pop(name, None)


def _obstacle(trainer: Any, module: Any) -> _abi.Error | None:
    """Why the callback cannot serve `trainer.fit(module)`."""
    package = type(trainer.fit_loop).__module__.partition(".")[0]
    if error := versions.too_old("torch", package):
        return error
    kinds = {cls.__name__ for cls in type(trainer.strategy).__mro__}
    if trainer.world_size > 1 and ("DDPStrategy" not in kinds or "DeepSpeedStrategy" in kinds):
        return _abi.Error(
            "on several ranks, Relight's callback supports DDP, and not "
            f"{type(trainer.strategy).__name__}. For FSDP2, use relight.Run in a loop of your own."
        )
    if "dataloader_iter" in inspect.signature(module.training_step).parameters:
        return _abi.Error("Relight needs a training_step that takes a batch, not dataloader_iter")
    return None


def _set_up_data_early(loop: Any) -> None:
    del loop.setup_data
    with fetcher.substituted(loop, None):
        loop.setup_data()


def _first_callback(trainer: Any) -> RelightCallback | None:
    ours = (each for each in trainer.callbacks if isinstance(each, RelightCallback))
    return None if trainer.fast_dev_run else next(ours, None)


def _plan_of(trainer: Any) -> adapter.Plan | None:
    callback = _first_callback(trainer)
    if callback is None or _obstacle(trainer, trainer.lightning_module):
        return None
    return callback._plan


loggers.install(_plan_of)
