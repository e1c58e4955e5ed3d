"""What a Lightning Trainer hands from one batch to the next, beside the model and its optimizers."""

from collections.abc import Iterator
from typing import Any

import torch
from torchmetrics import Metric

from ..._abi.process import is_repeat
from ..adapter import refuse_lower_limits
from .loggers import Logs
from .model_checkpoints import ModelCheckpoints
from .place import Place
from .reloads import Reloads

_LOGGED_WITH = (
    "fx", "name", "prog_bar", "logger", "on_step", "on_epoch", "enable_graph", "add_dataloader_idx",
    "metric_attribute",
)  # fmt: skip
_OF_THE_BASES = tuple(
    f"{package}.{module}"
    for package in ("lightning.pytorch", "pytorch_lightning")
    for module in ("core.", "callbacks.callback")
)
_WITHIN_AN_UPDATE = (
    "on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"
)  # fmt: skip


def _counters(loop: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in vars(loop).items():
        if name.endswith("progress"):
            yield prefix + name, value
        elif hasattr(value, "_restarting"):
            yield from _counters(value, f"{prefix}{name}.")


def _overrides(value: Any, method: str) -> bool:
    owner = getattr(getattr(type(value), method), "__module__", "")
    return not owner.startswith(_OF_THE_BASES)


class TrainerState:
    def __init__(self, trainer: Any, pathless_checkpoints: list[Any]) -> None:
        self.place, self.logs, self.reloads = Place(), Logs(trainer), Reloads(trainer)
        self.model_checkpoints = ModelCheckpoints(trainer)
        self._trainer, self._pathless = trainer, pathless_checkpoints
        self._module, self._epoch_loop = trainer.lightning_module, trainer.fit_loop.epoch_loop
        self._counters = dict(_counters(trainer.fit_loop))
        self._metrics = {n: m for n, m in self._module.named_modules() if isinstance(m, Metric)}
        # Such as an average of the weights, which a callback's state_dict may leave out.
        self._callback_modules = {
            f"{callback.state_key}.{name}": value
            for callback in trainer.callbacks
            for name, value in vars(callback).items()
            if isinstance(value, torch.nn.Module) and value is not self._module
        }

    def state_dict(self) -> dict[str, Any]:
        trainer, connector = self._trainer, self._trainer._logger_connector
        callbacks = {callback.state_key: callback.state_dict() for callback in trainer.callbacks}
        return {
            "place": dict(vars(self.place)),
            "counters": {name: counter.state_dict() for name, counter in self._counters.items()},
            "logger_step": self._epoch_loop._batches_that_stepped,
            "reloads": self.reloads.latest,
            "rows": self.logs.state(),
            "model_checkpoints": self.model_checkpoints.state(),
            "limits": self._limits(),
            "should_stop": bool(trainer.should_stop),
            "first_batch": connector._first_loop_iter,
            "callback_metrics": dict(connector._callback_metrics),
            "progress_bar_metrics": dict(connector._progress_bar_metrics),
            "logged": self._logged(),
            "metrics": {
                name: {key: getattr(metric, key) for key in (*metric._defaults, "_update_count")}
                for name, metric in self._metrics.items()
            },
            "callbacks": {key: state for key, state in callbacks.items() if state},
            "callback_modules": self._callback_modules,
            "datamodule": {} if trainer.datamodule is None else trainer.datamodule.state_dict(),
            "added": self._added_by_module(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer = self._trainer
        for name, counter in self._counters.items():
            counter.load_state_dict(state["counters"][name])
        trainer.should_stop = state["should_stop"]
        if is_repeat():
            for callback in trainer.callbacks:
                saved = state["callbacks"].get(callback.state_key)
                if saved and any(_overrides(callback, hook) for hook in _WITHIN_AN_UPDATE):
                    callback.load_state_dict(saved)
        else:
            self._load_around_updates(state)
        self._log_again(state["logged"])
        for name, metric in self._metrics.items():
            for key, value in state["metrics"].get(name, {}).items():
                setattr(metric, key, value)
            metric._computed = None
        if state["added"]:
            self._module.on_load_checkpoint(self._bare_checkpoint() | state["added"])

    def _load_around_updates(self, state: dict[str, Any]) -> None:
        trainer, connector = self._trainer, self._trainer._logger_connector
        vars(self.place).update({"before_draws": None, "reads_as_plain": False} | state["place"])
        self.reloads.latest = state.get("reloads", {})
        self._epoch_loop._batches_that_stepped = state["logger_step"]
        self.logs.put(state.get("rows"))
        epochs = trainer.current_epoch + self.place.in_epoch
        done = {"max_steps": trainer.global_step, "max_epochs": epochs}
        refuse_lower_limits(state.get("limits"), self._limits(), done)
        connector._first_loop_iter = state["first_batch"]
        connector._callback_metrics = state["callback_metrics"]
        connector._progress_bar_metrics = state["progress_bar_metrics"]
        for callback in trainer.callbacks:
            if saved := state["callbacks"].get(callback.state_key):
                if callback in self._pathless and "dirpath" in saved:
                    callback.dirpath = saved["dirpath"]  # Or it would forget its best so far.
                callback.load_state_dict(saved)
        self.model_checkpoints.put(state.get("model_checkpoints", {}))
        if state["datamodule"] and trainer.datamodule is not None:
            trainer.datamodule.load_state_dict(state["datamodule"])

    def _limits(self) -> dict[str, float]:
        limits = {"max_steps": self._trainer.max_steps, "max_epochs": self._trainer.max_epochs}
        return {name: limit for name, limit in limits.items() if limit >= 0}

    def _bare_checkpoint(self) -> dict[str, Any]:
        epoch, step = self._trainer.current_epoch, self._trainer.global_step
        return {"epoch": epoch, "global_step": step, "state_dict": self._module.state_dict()}

    def _added_by_module(self) -> dict[str, Any]:
        if not _overrides(self._module, "on_save_checkpoint"):
            return {}
        checkpoint = self._bare_checkpoint()
        given = set(checkpoint)
        self._module.on_save_checkpoint(checkpoint)
        return {key: value for key, value in checkpoint.items() if key not in given}

    def _logged(self) -> dict[str, Any]:
        """The sums behind `self.log(..., on_epoch=True)`, which Lightning's checkpoints lose."""
        logged = {}
        for key, result in self._epoch_loop._results.items():
            meta = result.meta
            if meta.on_epoch and not result.has_reset:
                how = {name: getattr(meta, name) for name in _LOGGED_WITH}
                how.update(
                    reduce_fx=meta.reduce_fx.__name__,
                    rank_zero_only=meta.sync.rank_zero_only,
                    sync_dist=meta.sync.should,
                )
                sums = {name: getattr(result, name) for name in result._defaults}
                logged[key] = {"how": how, "sums": sums}
        return logged

    def _log_again(self, logged: dict[str, Any]) -> None:
        results, module = self._epoch_loop._results, self._module
        results.clear()
        for key, saved in logged.items():
            how, sums = saved["how"], saved["sums"]
            value = sums["value"] if sums else module.get_submodule(how["metric_attribute"])
            results.log(
                value=value, batch_size=1, sync_dist_fn=self._trainer.strategy.reduce, **how
            )
            vars(results[key]).update(sums, _forward_cache=None)
