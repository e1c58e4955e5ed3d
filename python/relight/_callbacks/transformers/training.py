"""The Trainer's epochs, turned by a Run. An optimizer's update is a step."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import trainer_callback

from ..._abi.process import no_hang_timeout
from ..._data.sources import length_of
from ..._frameworks.patching import replaced
from ..._loops.run import Run
from .. import adapter
from ..groups import Groups
from . import trl
from .best import BestModel

_PROGRESS = (
    "epoch", "global_step", "num_input_tokens_seen", "total_flos", "best_metric",
    "best_global_step", "best_model_checkpoint",
)  # fmt: skip
_TIMINGS = ("runtime", "_per_second", "_time")
SUMS = ("_tr_loss", "_total_loss_scalar", "_globalstep_last_logged", "current_flos")


@dataclasses.dataclass
class _Place:
    epoch: int
    began_at: int  # The updates of this epoch that an earlier training did.
    updates: int  # Those and this training's.
    batches_over: bool = False
    # The rest is for a batch size or an accumulation that changes.
    accumulation: int = 0
    per_epoch: int = 0  # Updates.
    batches_ahead: int = 0  # Of `updates` times the accumulation.
    updates_ahead: int = 0  # Of `updates`, as the Trainer is to count them.
    extra_steps: int = 0  # Beyond what the Trainer has planned for its epochs.


class Training:
    """Of one `train()`."""

    def __init__(self, trainer: Any, run: Run, arguments: dict[str, Any]) -> None:
        self._trainer, self._run, self._arguments = trainer, run, arguments
        self._accumulation = trainer.args.gradient_accumulation_steps
        skipped = arguments["steps_trained_in_current_epoch"] // self._accumulation
        self._per_epoch = arguments["num_update_steps_per_epoch"]
        self._length = length_of(arguments["train_dataloader"])
        self._planned_steps = trainer.state.max_steps
        self._place = _Place(arguments["epoch"], skipped, skipped)
        self._place.accumulation, self._place.per_epoch = self._accumulation, self._per_epoch
        self._history = (0, "[]")
        self.best = BestModel(trainer, trainer._get_output_dir(arguments["trial"]))

        if arguments["resume_from_checkpoint"] is not None:
            trainer._load_rng_state(arguments["resume_from_checkpoint"])
        run.track(model=trainer.model, optimizer=trainer.optimizer, trainer=self)
        run.track(scheduler=trainer.lr_scheduler)
        if getattr(trainer.args, "sync_ref_model", False):  # TRL's DPO and GRPO then train it too.
            run.track(reference=trainer.ref_model)
        if trainer.accelerator.scaler is not None:
            run.track(scaler=trainer.accelerator.scaler)
        run.allow_non_finite("trainer/*")
        run.rank_local("trainer/*")

    def run_epochs(self) -> None:
        trainer, place = self._trainer, self._place
        for _ in self._run.epochs(adapter.ENDLESS + trainer.state.max_steps):
            if not place.batches_over and not self._run._loop.replaying:
                self._count_anew(place.updates)
                if self._is_done():
                    break
                trainer.control.should_training_stop = False  # A finished run, asked for more.
            handler = trainer.callback_handler
            trainer.control = handler.on_epoch_begin(trainer.args, trainer.state, trainer.control)
            self._run_epoch()

            place.batches_over = False
            stopped = trainer.control.should_training_stop
            if stopped and place.updates + place.updates_ahead < self._per_epoch:
                place.began_at = place.updates = place.updates + place.updates_ahead
            else:
                place.epoch, place.began_at, place.updates = place.epoch + 1, 0, 0
            place.batches_ahead = place.updates_ahead = 0
            if stopped or self._is_done():
                break

    def _is_done(self) -> bool:
        state, place = self._trainer.state, self._place
        # With max_steps, the Trainer has reckoned its epochs by the present batch size.
        epochs_count = self._trainer.args.max_steps < 0 or not place.extra_steps
        return bool(
            state.global_step >= state.max_steps
            or (epochs_count and place.epoch >= state.num_train_epochs)
        )

    def _count_anew(self, updates: int) -> None:
        """With another batch size the epochs take other numbers of steps, and so does the rest."""
        trainer, place = self._trainer, self._place
        ahead, place.updates_ahead = place.updates_ahead, updates - place.updates
        per_epoch, place.per_epoch = place.per_epoch, self._per_epoch
        if self._length is None or (per_epoch, ahead) == (self._per_epoch, place.updates_ahead):
            return
        planned_so_far = place.epoch * self._per_epoch + updates
        place.extra_steps = trainer.state.global_step - planned_so_far
        if trainer.args.max_steps < 0:
            trainer.state.max_steps = self._planned_steps + place.extra_steps
            if isinstance(trainer.lr_scheduler, torch.optim.lr_scheduler.LambdaLR):
                trainer.lr_scheduler.last_epoch = planned_so_far

    def _position(self, source: Groups) -> tuple[int, int]:
        """The updates that the Trainer is to take for done, and the batches of its epoch."""
        place, batches = self._place, self._arguments["steps_in_epoch"]
        if place.batches_over:
            return self._per_epoch, batches
        if self._length is None or source.done is None:
            return place.updates, batches
        left = self._length - source.done
        updates = self._per_epoch - -(-left // self._accumulation)
        self._count_anew(updates)
        return updates, updates * self._accumulation + left

    def _run_epoch(self) -> None:
        trainer, place, handler = self._trainer, self._place, self._trainer.callback_handler
        groups = self._run.batches(source := self._source())
        peeked = [next(groups, ([], True))]  # In mid-epoch it restores again.
        updates, batches = self._position(source)
        if not place.batches_over and self._is_done():
            updates, trainer.control.should_training_stop = self._per_epoch, True
        end_epoch, last = handler.on_epoch_end, False

        def get_batch_samples(_: object, count: int, device: torch.device) -> Any:
            nonlocal last
            if peeked:
                group, last = peeked.pop()
            else:
                group, last = ([], True) if last else next(groups, ([], True))
            place.updates += bool(group)
            return fetch(iter(group), count, device)

        def on_epoch_end(args: Any, state: Any, control: Any) -> Any:
            place.batches_over = True
            self._run._loop.leave_batches()  # A fault in what follows then costs no training.
            return end_epoch(args, state, control)

        def evaluate_or_save(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            # Within a step, a long evaluation would pass for a hang.
            with contextlib.nullcontext() if place.batches_over else no_hang_timeout():
                return function(*arguments, **named)

        fetch = trainer.get_batch_samples
        # The Trainer is told to resume, so that it counts on from there. It skips in an empty loader.
        arguments: dict[str, Any] = self._arguments | {
            "epoch": place.epoch,
            "epochs_trained": place.epoch,
            "steps_in_epoch": batches,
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
                _evaluate=functools.partial(evaluate_or_save, trainer._evaluate),
                _save_checkpoint=functools.partial(evaluate_or_save, trainer._save_checkpoint),
            ),
        ):
            trainer._run_epoch(**arguments)

    def _source(self) -> Groups:
        loader, place = self._arguments["train_dataloader"], self._place
        if hasattr(loader, "set_epoch"):
            loader.set_epoch(place.epoch)
        # Under DDP, Accelerate does not reach a batch sampler. Version 0 did not either.
        sampler = getattr(getattr(loader, "batch_sampler", None), "batch_sampler", None)
        if hasattr(sampler, "set_epoch") and self._run._contents.position.version > 0:
            sampler.set_epoch(place.epoch)  # type: ignore[union-attr]
        # Accelerate's wrapper reads one batch ahead, and the Trainer moves each to the GPU anyway.
        loader = getattr(loader, "base_dataloader", loader)
        skip = place.began_at * self._accumulation + place.batches_ahead
        return Groups(loader, self._length, self._accumulation, skip)

    def _callbacks(self) -> Iterator[tuple[str, Any]]:
        counts: dict[str, int] = {}
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, trainer_callback.ExportableState):
                name = type(callback).__name__
                counts[name] = counts.get(name, 0) + 1
                yield f"{name}.{counts[name]}", callback

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        history = trainer.state.log_history
        if self._history[0] != len(history):  # As text, it is not walked at every snapshot.
            self._history = (len(history), _history_text(history))
        return {
            "place": dict(vars(self._place)),
            "progress": {name: getattr(trainer.state, name) for name in _PROGRESS},
            "sums": {name: getattr(trainer, name) for name in SUMS},
            "control": dict(vars(trainer.control)),
            "history": self._history[1],
            "limits": self._limits(),
            "best": self.best.state(),
            "trl": trl.state_of(trainer),
            "callbacks": {name: each.state()["attributes"] for name, each in self._callbacks()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, place = self._trainer, self._place
        vars(place).update(state["place"])
        place.batches_ahead += place.updates * (place.accumulation - self._accumulation)
        place.accumulation = self._accumulation
        if trainer.args.max_steps < 0:
            trainer.state.max_steps = self._planned_steps + place.extra_steps
        self.best.put(state.get("best", {"name": "", "files": {}}))
        trl.put(trainer, state.get("trl", {}))
        vars(trainer.state).update(state["progress"], log_history=json.loads(state["history"]))
        vars(trainer).update(state["sums"])
        vars(trainer.control).update(state["control"])
        self._history = (len(trainer.state.log_history), state["history"])
        for name, callback in self._callbacks():
            for attribute, value in state["callbacks"].get(name, {}).items():
                setattr(callback, attribute, value)
        done = {
            "max_steps": trainer.state.global_step,
            "num_train_epochs": trainer.state.epoch or 0,
        }
        adapter.refuse_lower_limits(state.get("limits"), self._limits(), done)

    def _limits(self) -> dict[str, float]:
        args = self._trainer.args
        name = "max_steps" if args.max_steps > 0 else "num_train_epochs"
        return {name: getattr(args, name)}


def _history_text(history: list[dict[str, Any]]) -> str:
    if "_RELIGHT_CHECK" in os.environ:  # No two runs take the same time.
        history = [{k: v for k, v in row.items() if not k.endswith(_TIMINGS)} for row in history]
    return json.dumps(history, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
