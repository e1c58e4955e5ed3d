"""A callback that makes Hugging Face's Trainer survive faults.

Trainer(..., callbacks=[RelightCallback("runs/bert")])
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import transformers.trainer
from torch.utils.data import IterableDataset
from transformers import Trainer, TrainerCallback

from . import _abi
from ._callbacks import adapter, versions
from ._callbacks.transformers.hooks import Hooks
from ._frameworks.patching import replaced

__all__ = ["RelightCallback"]


class RelightCallback(adapter.Planned, TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Keeps the Trainer's state in the run directory `dir`, and resumes from it.

    The arguments are those of `relight.Run`. Further keywords name state of your own.
    """

    _was_asked = False
    _hooks: Hooks | None = None

    def _accepts(self, trainer: Any, loader: Any) -> bool:
        if error := _obstacle(trainer, loader):
            raise error
        return True

    def _train(self, trainer: Any, loop: Callable[..., Any], **arguments: Any) -> Any:
        make_loader = trainer.get_train_dataloader

        def get_train_dataloader() -> Any:
            loader, caller = make_loader(), sys._getframe(1)
            if self._was_asked or not _is_a_stock_loop(caller.f_code):
                return loader
            self._was_asked = True
            if not self._accepts(trainer, loader):
                return loader
            self._hooks = Hooks(stack, trainer, caller, loader, self._plan, arguments)
            return self._hooks.loader

        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(replaced(trainer, get_train_dataloader=get_train_dataloader))
                return loop(**arguments)
        finally:
            self._was_asked, self._hooks = False, None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer = _calling_trainer()
        if _first_callback(trainer) is self and not self._was_asked:
            raise _obstacle(trainer) or _abi.Error("add RelightCallback before calling train()")

    def on_evaluate(self, args: Any, state: Any, control: Any, **details: Any) -> None:
        if self._hooks is not None and self._hooks.run is not None:
            adapter.report(self._hooks.run, details.get("metrics") or {})


def _first_callback(trainer: Any) -> RelightCallback | None:
    callbacks = trainer.callback_handler.callbacks
    return next((each for each in callbacks if isinstance(each, RelightCallback)), None)


def _enclose_the_loop(wrap: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """`train()` hands its loop to `wrap`. A callback has no hook that an error passes through."""
    loop, trainer = wrap(*given, **named), sys._getframe(1).f_locals.get("self")
    callback = _first_callback(trainer) if isinstance(trainer, Trainer) else None
    return functools.partial(callback._train, trainer, loop) if callback else loop


if not versions.too_old("transformers"):
    transformers.trainer.find_executable_batch_size = functools.partial(
        _enclose_the_loop, transformers.trainer.find_executable_batch_size
    )


def _obstacle(trainer: Any, loader: Any = None) -> _abi.Error | None:
    """Why the callback cannot serve `trainer`. `loader` is its training loader, once it has one."""
    classes = (*type(trainer).__mro__, *type(trainer.model).__mro__)
    packages = sorted({cls.__module__.partition(".")[0] for cls in classes})  # As TRL and PEFT.
    if error := versions.too_old("transformers", "accelerate", *packages):
        return error
    if _has_its_own_loop(trainer):
        return _abi.Error(
            f"Relight's callback cannot follow {type(trainer).__name__}, which has a training loop "
            "of its own. Use relight.Run in that loop."
        )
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


def _is_a_stock_loop(code: CodeType) -> bool:
    """The Trainer's, or a copy that some library has edited."""
    return "set_initial_training_values" in code.co_names


def _has_its_own_loop(trainer: Any) -> bool:
    for name in ("train", "_inner_training_loop"):
        for cls in type(trainer).__mro__:
            code = getattr(inspect.unwrap(vars(cls).get(name, object)), "__code__", None)
            if code and "on_train_begin" in code.co_names:
                return name == "train" or not _is_a_stock_loop(code)
    return False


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
