"""A callback that makes Hugging Face's Trainer survive faults.

Trainer(..., callbacks=[RelightCallback("runs/bert")])
"""

import contextlib
import dataclasses
import inspect
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback
from transformers.trainer_callback import ExportableState

from . import _abi, _adapter
from ._adapter import replaced
from ._process import no_hang_timeout
from ._run import Run

__all__ = ["RelightCallback"]

_PROGRESS = (
    "epoch", "global_step", "num_input_tokens_seen", "total_flos", "best_metric",
    "best_global_step", "best_model_checkpoint",
)  # fmt: skip
_SUMS = ("_tr_loss", "_total_loss_scalar", "_globalstep_last_logged", "current_flos")


class RelightCallback(TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Keeps the Trainer's state in the run directory `dir`, and resumes from it.

    The arguments are those of `relight.Run`. Further keywords name state of your own.
    """

    def __init__(
        self,
        dir: str | os.PathLike[str],
        /,
        *,
        options: Mapping[str, object] | None = None,
        fingerprint: str = "",
        **tracked: Any,
    ) -> None:
        self._plan = _adapter.Plan(dir, options, fingerprint, tracked)
        self._run: Run | None = None
        self._takeover = contextlib.ExitStack()

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        trainer = _calling_trainer()
        _adapter.require(trainer, "Transformers 5.17 or one like it", "_run_epoch", *_SUMS)
        if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or args.n_gpu > 1:
            raise _abi.Error(
                "Relight's callback supports one GPU or DDP, and not DeepSpeed, FSDP or DataParallel. "
                "Use torchrun, or set CUDA_VISIBLE_DEVICES."
            )
        if (
            args.world_size > 1
            and type(given["train_dataloader"]).__name__ == "DataLoaderDispatcher"
        ):
            raise _abi.Error(
                "Relight needs each rank to read its own batches. Give TrainingArguments "
                'accelerator_config={"dispatch_batches": False}.'
            )
        if args.auto_find_batch_size:
            raise _abi.Error("Relight cannot follow auto_find_batch_size. Choose a batch size.")
        if not self._plan.claim():
            return

        # The Trainer's first epoch does them all.
        def run_epochs(**arguments: Any) -> None:
            takeover.close()
            try:
                with self._plan.open() as self._run:
                    _Training(trainer, self._run, arguments).run_epochs()
            finally:
                self._run = None
            trainer.control.should_training_stop = True

        takeover = self._takeover
        takeover.enter_context(replaced(trainer, _run_epoch=run_epochs))
        takeover.enter_context(replaced(trainer.callback_handler, on_epoch_begin=lambda *a: a[2]))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._takeover.close()  # If no epoch was left to do.

    def on_evaluate(self, args: Any, state: Any, control: Any, **details: Any) -> None:
        if self._run is not None:
            _adapter.report(self._run, details.get("metrics") or {})


def _calling_trainer() -> Any:
    """A callback is given everything but its Trainer."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(found := frame.f_locals.get("self"), Trainer):
            return found
    raise _abi.Error("RelightCallback must be called by a transformers.Trainer")


@dataclasses.dataclass
class _Place:
    epoch: int
    began_at: int  # The updates of this epoch that an earlier training did.
    updates: int  # Those and this training's.
    batches_over: bool = False


class _Training:
    """The epochs of one `train()`. An optimizer's update is a step."""

    def __init__(self, trainer: Any, run: Run, arguments: dict[str, Any]) -> None:
        self._trainer, self._run, self._arguments = trainer, run, arguments
        self._accumulation = trainer.args.gradient_accumulation_steps
        skipped = arguments["steps_trained_in_current_epoch"] // self._accumulation
        self._place = _Place(arguments["epoch"], skipped, skipped)
        self._history = (0, "[]")

        if arguments["resume_from_checkpoint"] is not None:
            trainer._load_rng_state(arguments["resume_from_checkpoint"])
        run.track(model=trainer.model, optimizer=trainer.optimizer, trainer=self)
        run.track(scheduler=trainer.lr_scheduler)
        if trainer.accelerator.scaler is not None:
            run.track(scaler=trainer.accelerator.scaler)
        run.allow_non_finite("trainer/*")
        run.rank_local("trainer/*")

    def run_epochs(self) -> None:
        trainer, place = self._trainer, self._place
        for _ in self._run.epochs(_adapter.FAR + trainer.state.max_steps):
            if not place.batches_over:
                if self._is_done():
                    break
                trainer.control.should_training_stop = False  # A finished run, asked for more.
            handler = trainer.callback_handler
            trainer.control = handler.on_epoch_begin(trainer.args, trainer.state, trainer.control)
            self._run_epoch()

            place.batches_over = False
            stopped = trainer.control.should_training_stop
            if stopped and place.updates < self._arguments["num_update_steps_per_epoch"]:
                place.began_at = place.updates
            else:
                place.epoch, place.began_at, place.updates = place.epoch + 1, 0, 0
            if stopped or self._is_done():
                break

    def _is_done(self) -> bool:
        state = self._trainer.state
        return bool(
            state.global_step >= state.max_steps or self._place.epoch >= state.num_train_epochs
        )

    def _run_epoch(self) -> None:
        trainer, place, handler = self._trainer, self._place, self._trainer.callback_handler
        groups = self._run.batches(self._source())
        end_epoch, last = handler.on_epoch_end, False

        def get_batch_samples(_: object, count: int, device: torch.device) -> Any:
            nonlocal last
            group, last = ([], True) if last else next(groups, ([], True))
            place.updates += bool(group)
            return fetch(iter(group), count, device)

        def on_epoch_end(args: Any, state: Any, control: Any) -> Any:
            if place.batches_over:
                next(groups, None)  # It gives nothing, but completes the restore.
            place.batches_over = True
            self._run._leave_batches()  # A fault in what follows then costs no training.
            return end_epoch(args, state, control)

        def unhurried(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **named: Any) -> Any:
                # Within a step, a long evaluation would pass for a hang.
                with contextlib.nullcontext() if place.batches_over else no_hang_timeout():
                    return function(*arguments, **named)

            return call

        fetch = trainer.get_batch_samples
        updates = (
            self._arguments["num_update_steps_per_epoch"] if place.batches_over else place.updates
        )
        # The Trainer is told to resume, so that it counts on from there. It skips in an empty loader.
        arguments: dict[str, Any] = self._arguments | {
            "epoch": place.epoch,
            "epochs_trained": place.epoch,
            "steps_trained_in_current_epoch": updates * self._accumulation,
            "resume_from_checkpoint": "relight",
            "train_dataloader": DataLoader([], generator=torch.Generator()),  # type: ignore[arg-type]
        }
        with (
            replaced(handler, on_epoch_end=on_epoch_end),
            replaced(trainer.args, ignore_data_skip=False),
            replaced(
                trainer,
                get_batch_samples=get_batch_samples,
                _load_rng_state=lambda _: None,
                _evaluate=unhurried(trainer._evaluate),
                _save_checkpoint=unhurried(trainer._save_checkpoint),
            ),
        ):
            trainer._run_epoch(**arguments)

    def _source(self) -> _adapter.Groups:
        loader = self._arguments["train_dataloader"]
        if hasattr(loader, "set_epoch"):
            loader.set_epoch(self._place.epoch)
        length = _adapter.length_of(loader)
        # Accelerate's wrapper reads one batch ahead, and the Trainer moves each to the GPU anyway.
        loader = getattr(loader, "base_dataloader", loader)
        return _adapter.Groups(loader, length, self._accumulation, self._place.began_at)

    def _callbacks(self) -> Iterator[tuple[str, Any]]:
        counts: dict[str, int] = {}
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, ExportableState):
                name = type(callback).__name__
                counts[name] = counts.get(name, 0) + 1
                yield f"{name}.{counts[name]}", callback

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        history = trainer.state.log_history
        if self._history[0] != len(history):  # As text, it is not walked at every snapshot.
            self._history = (len(history), json.dumps(history, default=_plain))
        return {
            "place": dict(vars(self._place)),
            "progress": {name: getattr(trainer.state, name) for name in _PROGRESS},
            "sums": {name: getattr(trainer, name) for name in _SUMS},
            "control": dict(vars(trainer.control)),
            "history": self._history[1],
            "callbacks": {name: each.state()["attributes"] for name, each in self._callbacks()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer = self._trainer
        vars(self._place).update(state["place"])
        vars(trainer.state).update(state["progress"], log_history=json.loads(state["history"]))
        vars(trainer).update(state["sums"])
        vars(trainer.control).update(state["control"])
        self._history = (len(trainer.state.log_history), state["history"])
        for name, callback in self._callbacks():
            for attribute, value in state["callbacks"].get(name, {}).items():
                setattr(callback, attribute, value)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
