"""What a Trainer hands from one update to the next, beside the model and its optimizer."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import PretrainedConfig, trainer_callback

from ..._abi.process import is_repeat
from ..._state.tree import SCALARS
from .. import adapter
from . import trl
from .best import BestModel

_PROGRESS = (
    "epoch", "global_step", "num_input_tokens_seen", "total_flos", "best_metric",
    "best_global_step", "best_model_checkpoint",
)  # fmt: skip
_TIMINGS = ("runtime", "_per_second", "_time")
_SUMS = ("_total_loss_scalar", "_globalstep_last_logged", "current_flos")


@dataclasses.dataclass
class Place:
    epoch: int
    began_at: int  # The updates of this epoch that an earlier training did.
    updates: int  # Those and this training's.
    batches_over: bool = False
    reads_as_plain: bool = True  # Older runs go on as they began.
    # The rest is for a batch size or an accumulation that changes.
    accumulation: int = 0
    per_epoch: int = 0  # Updates.
    batches_ahead: int = 0  # Of `updates` times the accumulation.
    updates_ahead: int = 0  # Of `updates`, as the Trainer is to count them.
    extra_steps: int = 0  # Beyond what the Trainer has planned for its epochs.


class TrainerState:
    def __init__(
        self, trainer: Any, place: Place, best: BestModel, loss: Callable[[], torch.Tensor]
    ) -> None:
        """`loss` gives the tensor in which the Trainer sums the losses since its last log."""
        self._trainer, self._place, self._best, self._loss = trainer, place, best, loss
        self._accumulation = place.accumulation
        self._planned_steps = trainer.state.max_steps
        self._history = (0, "[]")
        self._configs = _configs(trainer.model)
        # What the Trainer still uses of an epoch's last update, when it logs and evaluates.
        self.last_update: dict[str, Any] = {
            "grad_norm": None,
            "learning_rate": None,
            "batches": place.accumulation,
        }

    def plan_steps(self) -> None:
        if self._trainer.args.max_steps < 0:
            self._trainer.state.max_steps = self._planned_steps + self._place.extra_steps

    def _callbacks(self) -> Iterator[tuple[str, Any]]:
        counts: dict[str, int] = {}
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, trainer_callback.ExportableState):
                name = type(callback).__name__
                counts[name] = counts.get(name, 0) + 1
                yield f"{name}.{counts[name]}", callback

    def _changed_settings(self) -> dict[str, dict[str, Any]]:
        """A model's forward may write to its config, as with `problem_type`."""
        return {
            path: {
                name: value
                for name, value in vars(config).items()
                if type(value) in SCALARS and (name, value) not in first.items()
            }
            for path, (config, first) in self._configs.items()
        }

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        history = trainer.state.log_history
        if self._history[0] != len(history):  # As text, it is not walked at every snapshot.
            self._history = (len(history), _history_text(history))
        return {
            "place": dict(vars(self._place)),
            "progress": {name: getattr(trainer.state, name) for name in _PROGRESS},
            "sums": {"_tr_loss": self._loss()} | {name: getattr(trainer, name) for name in _SUMS},
            "last_update": self.last_update,
            "control": dict(vars(trainer.control)),
            "history": self._history[1],
            "limits": self._limits(),
            "best": self._best.state(),
            "trl": trl.state_of(trainer),
            "callbacks": {name: each.state()["attributes"] for name, each in self._callbacks()},
            "exported": json.dumps(trainer.state.stateful_callbacks, default=_plain),
            "configs": json.dumps(self._changed_settings()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer, place = self._trainer, self._place
        trl.put(trainer, state.get("trl", {}))
        vars(trainer.state).update(state["progress"])
        vars(trainer).update({name: state["sums"][name] for name in _SUMS})
        self._loss().data = state["sums"]["_tr_loss"]
        vars(trainer.control).update(state["control"])
        for name, callback in self._callbacks():
            for attribute, value in state["callbacks"].get(name, {}).items():
                setattr(callback, attribute, value)
        if is_repeat():  # An update changes no more than that.
            return
        vars(place).update({"reads_as_plain": False} | state["place"])
        place.batches_ahead += place.updates * (place.accumulation - self._accumulation)
        place.accumulation = self._accumulation
        self.plan_steps()
        self._best.put(state.get("best", {"name": "", "files": {}}))
        self.last_update = state.get("last_update", self.last_update)
        trainer.state.log_history = json.loads(state["history"])
        self._history = (len(trainer.state.log_history), state["history"])
        if "exported" in state:  # The callbacks as of the Trainer's last checkpoint.
            trainer.state.stateful_callbacks.update(json.loads(state["exported"]))
        for path, settings in json.loads(state.get("configs", "{}")).items():
            if path in self._configs:
                vars(self._configs[path][0]).update(settings)
        done = {
            "max_steps": trainer.state.global_step,
            "num_train_epochs": trainer.state.epoch or 0,
        }
        adapter.refuse_lower_limits(state.get("limits"), self._limits(), done)

    def _limits(self) -> dict[str, float]:
        args = self._trainer.args
        name = "max_steps" if args.max_steps > 0 else "num_train_epochs"
        return {name: getattr(args, name)}


def _configs(model: torch.nn.Module) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each with its present settings, by the first module that has it."""
    found: dict[int, tuple[str, Any]] = {}
    for path, module in model.named_modules():
        if isinstance(config := vars(module).get("config"), PretrainedConfig):
            found.setdefault(id(config), (path, config))
    return {path: (config, dict(vars(config))) for path, config in found.values()}


def _history_text(history: list[dict[str, Any]]) -> str:
    if "_RELIGHT_CHECK" in os.environ:  # No two runs take the same time.
        history = [{k: v for k, v in row.items() if not k.endswith(_TIMINGS)} for row in history]
    return json.dumps(history, default=_plain)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
