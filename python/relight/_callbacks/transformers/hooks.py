"""Makes the Trainer's own loop do the epochs and batches of a Run.

The loop counts epochs and batches in local variables, which a resume cannot set. So it is given
endless epochs and an idle loader, gets its batches from `get_batch_samples`, and is told when to stop.
"""

import contextlib
import logging
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from ..._abi.process import is_repeat, no_hang_timeout
from ..._data.sources import length_of
from ..._frameworks.patching import replaced
from ..._loops.run import Run
from ..adapter import Plan
from ..losses import Losses
from .best import BestModel
from .stand_ins import EndlessEpochs, IdleLoader, Update, out_of_reach
from .training import Training

_OF_THE_TRAINER = (
    "set_initial_training_values", "get_batch_samples", "_maybe_log_save_evaluate", "_load_rng_state"
)  # fmt: skip
_OF_THE_HANDLER = (
    "on_train_begin", "on_epoch_begin", "on_step_end", "on_epoch_end", "on_train_end"
)  # fmt: skip


class Hooks:
    """Of one `train()`. Each stands in for the method of its name until `stack` is closed."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        trainer: Any,
        loop: FrameType,
        loader: Any,
        plan: Plan,
        arguments: dict[str, Any],
    ) -> None:
        stack.callback(vars(self).clear)  # Or a cycle would keep the model alive.
        self._trainer, self._loop, self._plan = trainer, loop, plan
        self._checkpoint = arguments["resume_from_checkpoint"]
        self._best = BestModel(trainer, trainer._get_output_dir(arguments["trial"]))
        self.loader = IdleLoader(loader)
        self.run: Run | None = None  # While it is open.
        self._epochs: Iterator[None] | None = None
        self._groups: Iterator[tuple[list[Any], bool]] | None = None
        self._given = 0  # Batches, in the Trainer's present epoch.
        self._stopping = False  # Before the Trainer took that epoch for empty.
        self._update: dict[str, Any] = {}  # The latest.
        self._kept: list[Any] = []  # Its batches, if it is audited.
        self._repeats = False  # It is to run again.

        self._original: dict[str, Any] = {}
        handler = trainer.callback_handler
        for owner, names in ((trainer, _OF_THE_TRAINER), (handler, _OF_THE_HANDLER)):
            self._original |= {name: getattr(owner, name) for name in names}
            stack.enter_context(replaced(owner, **{name: getattr(self, name) for name in names}))
        log = logging.getLogger("transformers.trainer")
        log.addFilter(self._is_worth_saying)
        stack.callback(log.removeFilter, self._is_worth_saying)
        self._setup = stack.enter_context(contextlib.ExitStack())
        self._setup.enter_context(replaced(trainer.args, ignore_data_skip=True))  # Training skips.
        self._ending = stack.enter_context(contextlib.ExitStack())
        self._open = stack.enter_context(contextlib.ExitStack())

    def set_initial_training_values(self, args: Any, _: IdleLoader, *more: Any) -> tuple[Any, ...]:
        values = self._original["set_initial_training_values"](args, self.loader.loader, *more)
        self._planned_epochs, self._per_epoch = values[:2]
        # The batches of an epoch come before the number of steps, which is last.
        *rest, batches, steps = values[1:]
        if length_of(self.loader.loader) is not None:
            batches = out_of_reach(batches)
        return EndlessEpochs(values[0]), *rest, batches, steps

    def on_train_begin(self, args: Any, state: Any, control: Any) -> Any:
        self._setup.close()
        state.num_train_epochs = self._planned_epochs
        self._trainer.callback_handler.train_dataloader = self.loader.loader
        self.loader.idle = True
        return self._original["on_train_begin"](args, state, control)

    def _load_rng_state(self, checkpoint: str) -> None:
        """It would undo the restore, so `_open_run` does it before."""

    def _open_run(self) -> Iterator[None]:
        self.run = self._open.enter_context(self._plan.open())
        self._audit = self.run._loop.audit
        self._audit.by_callback, self._losses = True, Losses(self._audit)
        if self._checkpoint is not None:
            self._original["_load_rng_state"](self._checkpoint)
        self._training = Training(
            self._trainer, self.run, self.loader.loader, self._per_epoch, self._best, self._loss
        )
        return self._training.epochs()

    def _loss(self) -> torch.Tensor:
        local = self._loop.f_locals.get("tr_loss")  # Before Transformers 5.3.
        loss: torch.Tensor = self._trainer._tr_loss if local is None else local
        return loss

    def _close_run(self, is_passed_again: bool = False) -> None:
        self.run = None
        self._open.close()
        was_followed = is_passed_again and self._best.shares_its_folder()
        self._best.put_on_disk(aside=was_followed)
        if was_followed:  # The Trainer would end by deleting what a later training wrote.
            self._ending.enter_context(replaced(self._trainer.args, save_total_limit=None))
        self._trainer.control.should_training_stop = True

    def on_train_end(self, args: Any, state: Any, control: Any) -> Any:
        self._ending.close()
        return self._original["on_train_end"](args, state, control)

    def on_epoch_begin(self, args: Any, state: Any, control: Any) -> Any:
        self._epochs, self._given = self._epochs or self._open_run(), 0
        for _ in self._epochs:
            return self._original["on_epoch_begin"](args, state, control)
        # Nothing was left to do. The Trainer's epoch passes unseen.
        self._close_run(is_passed_again=self.run is not None and self.run.resumed)
        return control

    def _next_group(self) -> tuple[list[Any], bool]:
        if self._groups is None:
            # Only later versions give a batch sampler its epoch.
            self._groups = self._training.groups("batch_sampler" in self.loader.asked_for)
        found = next(self._groups)
        self._stopping = self._trainer.control.should_training_stop
        return found

    def get_batch_samples(self, _: object, count: int, device: torch.device) -> Any:
        training, args = self._training, self._trainer.args
        group, last = self._next_group() if self.run else ([], True)
        self._given += len(group)
        accumulation = args.gradient_accumulation_steps
        if not group and (training.length is not None or not self._given):
            return [], None
        if training.length is not None:
            count = len(group) if last else accumulation
        batches, items = self._original["get_batch_samples"](iter(group), count, device)
        self._update["batches"] = len(batches)
        if batches and self._audit.is_on:
            self._kept = self._audit.copy_of(batches) if self._audit.begin() else []
            self._loss_before = self._loss().clone()
        is_short = training.length is not None and len(batches) < accumulation
        return Update(batches, args, is_short, self._batches_again), items

    def _batches_again(self) -> list[Any]:
        repeats, self._repeats = self._repeats, False
        return self._audit.copy_of(self._kept) if repeats else []

    def on_step_end(self, args: Any, state: Any, control: Any) -> Any:
        if self._audit.is_on and not is_repeat():
            self._losses.report(self._loss() - self._loss_before)
        self._repeats = self._audit.goes_back()
        if self._repeats:  # What follows, such as an evaluation, comes after the last run alone.
            return control
        training = self._training
        state.epoch = training.place.epoch + training.batches_done / training.batches_in_epoch
        return self._original["on_step_end"](args, state, control)

    def _only_seems_empty(self) -> bool:
        """The Trainer warns and stops after an epoch in which it got no batch."""
        begun = self._epochs is not None
        return begun and not self._given and (self.run is None or self._training.batches_done > 0)

    def _is_worth_saying(self, record: logging.LogRecord) -> bool:
        return not ("a single sample" in str(record.msg) and self._only_seems_empty())

    def on_epoch_end(self, args: Any, state: Any, control: Any) -> Any:
        training = self._training
        if self._given:
            norm = self._update.get("grad_norm")
            norm = norm.item() if torch.is_tensor(norm) else norm
            training.state.last_update |= self._update | {"grad_norm": norm}
        self._trainer.current_gradient_accumulation_steps = training.state.last_update["batches"]
        if self.run is None:
            return control
        if self._only_seems_empty():
            control.should_training_stop = self._stopping
        training.leave_batches()
        return self._original["on_epoch_end"](args, state, control)

    def _maybe_log_save_evaluate(
        self, loss: Any, grad_norm: Any, *more: Any, learning_rate: float | None = None
    ) -> None:
        if self.run is None or self._repeats:
            return
        training, control = self._training, self._trainer.control
        original = self._original["_maybe_log_save_evaluate"]
        if not training.place.batches_over:
            self._update |= {"grad_norm": grad_norm, "learning_rate": learning_rate}
            # Within a step, a long evaluation would pass for a hang.
            is_long = control.should_evaluate or control.should_save
            with no_hang_timeout() if is_long else contextlib.nullcontext():
                original(loss, grad_norm, *more, learning_rate=learning_rate)
            return
        last = training.state.last_update
        original(loss, last["grad_norm"], *more, learning_rate=last["learning_rate"])
        self._groups = None
        if training.end_epoch():
            self._close_run()
