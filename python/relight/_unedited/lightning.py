"""Takes the place of the method through which Lightning's `Trainer.fit` goes, on each rank."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from .._callbacks.lightning import loggers
from .._frameworks.patching import replaced
from ..lightning import RelightCallback, _obstacle
from . import protection
from .program import Program

_LIMITS = ("max_epochs", "max_steps", "accumulate_grad_batches", "limit_train_batches")


def call(run: Callable[..., Any], trainer: Any, *arguments: Any, **named: Any) -> Any:
    is_a_tuners = any(getattr(each, "_early_exit", False) for each in trainer.callbacks)
    trains = trainer.state.fn == "fit" and not trainer.fast_dev_run and not is_a_tuners
    if not trains or not protection.is_wanted():
        return run(trainer, *arguments, **named)
    connector = trainer._data_connector
    prepare = connector.prepare_data

    # By then the ranks have met, and the module has added its callbacks. No logger has begun.
    def prepare_data() -> None:
        once.close()
        prepare()
        if not any(isinstance(each, RelightCallback) for each in trainer.callbacks):
            _protect(stack, trainer)

    with contextlib.ExitStack() as stack:
        once = stack.enter_context(contextlib.ExitStack())
        once.enter_context(replaced(connector, prepare_data=prepare_data))
        return run(trainer, *arguments, **named)


def _inexact(trainer: Any) -> str | None:
    """What the callback serves if it is asked to, though not with the bits of a plain run."""
    kinds = {cls.__name__ for cls in type(trainer.strategy).__mro__}
    if "DeepSpeedStrategy" in kinds or not kinds & {"SingleDeviceStrategy", "DDPStrategy"}:
        return f"Relight supports one device or DDP, and not {type(trainer.strategy).__name__}."
    for each in trainer.callbacks:
        if hasattr(each, "_early_exit"):  # It begins the first pass, under generators of its own.
            return (
                f"a {type(each).__name__} among the callbacks would shuffle otherwise. Use a Tuner."
            )
    return None


def _protect(stack: contextlib.ExitStack, trainer: Any) -> None:
    module = trainer.lightning_module

    def state() -> tuple[Any, dict[str, Any]]:
        roots = {"trainer": trainer, "datamodule": trainer.datamodule}
        for name in ("dataset", "collate_fn"):
            roots[name] = getattr(trainer.train_dataloader, name, None)
        return module, roots | protection.by_class(trainer.callbacks)

    obstacle = _obstacle(trainer, module) or _inexact(trainer)
    settings = {name: getattr(trainer, name) for name in _LIMITS}
    for name, owner in (("module", module), ("data", trainer.datamodule)):
        settings[name] = getattr(owner, "_hparams_initial", None)
    if plan := protection.decide(stack, obstacle, trainer.world_size, module, settings, state):
        callback = RelightCallback(plan.dir)
        callback._plan = plan  # type: ignore[assignment]
        trainer.callbacks = [*trainer.callbacks, callback]
        stack.callback(_leave, trainer, callback)


def _leave(trainer: Any, callback: RelightCallback) -> None:
    trainer.callbacks = [each for each in trainer.callbacks if each is not callback]
    atexit.register(_remove_marks, loggers.marks(trainer), os.getpid())


def _remove_marks(marks: list[Callable[[], None]], pid: int) -> None:
    """No later attempt will look for the loggers' folders, once the program has ended well."""
    if os.getpid() == pid and not Program.has_failed and not hasattr(sys, "last_value"):
        for remove in marks:
            with contextlib.suppress(OSError):
                remove()
