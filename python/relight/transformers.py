"""A callback that makes Hugging Face's Trainer survive faults.

Trainer(..., callbacks=[RelightCallback("runs/bert")])
"""

import contextlib
import functools
import inspect
from typing import Any

from torch.utils.data import IterableDataset
from transformers import Trainer, TrainerCallback

from . import _abi
from ._callbacks import adapter, versions
from ._callbacks.transformers.training import Training
from ._frameworks.patching import replaced
from ._loops.run import Run

__all__ = ["RelightCallback"]


class RelightCallback(adapter.Planned, TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Keeps the Trainer's state in the run directory `dir`, and resumes from it.

    The arguments are those of `relight.Run`. Further keywords name state of your own.
    """

    _run: Run | None = None

    @functools.cached_property
    def _replacements(self) -> contextlib.ExitStack:
        return contextlib.ExitStack()

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._replacements.close()  # If an error came before the last training's first epoch.
        trainer = _calling_trainer()
        if error := _obstacle(trainer, given["train_dataloader"]):
            raise error
        if not self._plan.claim():
            return

        # The Trainer's first epoch does them all.
        def run_epochs(**arguments: Any) -> None:
            replacements.close()
            try:
                with self._plan.open() as self._run:
                    training = Training(trainer, self._run, arguments)
                    training.run_epochs()
            finally:
                self._run = None
            training.best.put_on_disk()
            trainer.control.should_training_stop = True

        replacements = self._replacements
        replacements.enter_context(replaced(trainer, _run_epoch=run_epochs))
        replacements.enter_context(
            replaced(trainer.callback_handler, on_epoch_begin=lambda *a: a[2])
        )

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._replacements.close()  # If no epoch was left to do.

    def on_evaluate(self, args: Any, state: Any, control: Any, **details: Any) -> None:
        if self._run is not None:
            adapter.report(self._run, details.get("metrics") or {})


def _obstacle(trainer: Any, loader: Any = None) -> _abi.Error | None:
    """Why the callback cannot serve `trainer`. `loader` is its training loader, once it has one."""
    if error := versions.too_old("torch", "transformers", "accelerate"):
        return error
    args = trainer.args
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or args.n_gpu > 1:
        return _abi.Error(
            "Relight's callback supports one GPU or DDP, and not DeepSpeed, FSDP or DataParallel. "
            "Use torchrun, or set CUDA_VISIBLE_DEVICES."
        )
    if args.world_size > 1 and _dispatches(trainer, loader):
        return _abi.Error(
            "Relight needs each rank to read its own batches. Give TrainingArguments "
            'accelerator_config={"dispatch_batches": False}.'
        )
    if args.auto_find_batch_size:
        return _abi.Error("Relight cannot follow auto_find_batch_size. Choose a batch size.")
    return None


def _dispatches(trainer: Any, loader: Any) -> bool:
    if loader is not None:
        return type(loader).__name__ == "DataLoaderDispatcher"
    chosen = trainer.accelerator.dispatch_batches
    return isinstance(trainer.train_dataset, IterableDataset) if chosen is None else bool(chosen)


def _calling_trainer() -> Any:
    """A callback is given everything but its Trainer."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(found := frame.f_locals.get("self"), Trainer):
            return found
    raise _abi.Error("RelightCallback must be called by a transformers.Trainer")
