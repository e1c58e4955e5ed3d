"""Takes the place of `transformers.Trainer.train`."""

import contextlib
import inspect
import os
from collections.abc import Callable
from typing import Any

from .._abi.process import will_resume
from ..transformers import RelightCallback, _obstacle
from . import program, protection

_FUNCTIONS = ("data_collator", "compute_metrics", "compute_loss_func", "reward_funcs")
# What the script found to resume from only because an earlier attempt had written it.
_leftovers: list[object] = []


def call(train: Callable[..., Any], trainer: Any, *arguments: Any, **named: Any) -> Any:
    handler = trainer.callback_handler
    has_its_own = any(isinstance(each, RelightCallback) for each in handler.callbacks)
    if has_its_own or not protection.is_wanted():
        return train(trainer, *arguments, **named)

    def state() -> tuple[Any, dict[str, Any]]:
        roots = {"trainer": trainer, "args": trainer.args, "dataset": trainer.train_dataset}
        roots |= {name: getattr(trainer, name, None) for name in _FUNCTIONS}
        return trainer.model, roots | protection.by_class(handler.callbacks)

    given = inspect.signature(train).bind(trainer, *arguments, **named)
    checkpoint = given.arguments.get("resume_from_checkpoint")
    # Not an equal one: a script that looks again may mean to go on from its last training.
    if any(checkpoint is each for each in _leftovers):
        checkpoint = given.arguments["resume_from_checkpoint"] = None
    obstacle: object = _obstacle(trainer)
    if given.arguments.get("trial") is not None:
        obstacle = "after a restart, hyperparameter_search would go on with other trials."
    with contextlib.ExitStack() as stack:
        args = trainer.args
        plan = protection.decide(stack, obstacle, args.world_size, trainer.model, vars(args), state)
        if plan is not None:
            plan.facts["from_scratch"] = not checkpoint
            # Relight's state is later, and a fault may have cut that folder short.
            if plan.resumes:
                given.arguments["resume_from_checkpoint"] = None
                if program.rank() == 0:
                    will_resume(plan.dir)  # Should it not after all, the program starts again.
            callback = _Callback(plan.dir)
            callback._plan = plan  # type: ignore[assignment]
            trainer.add_callback(callback)
            stack.callback(trainer.pop_callback, callback)
        output = train(*given.args, **given.kwargs)
    if plan and plan.facts["from_scratch"] and isinstance(checkpoint, str | os.PathLike):
        _leftovers.append(checkpoint)
    return output


class _Callback(RelightCallback):
    def _accepts(self, trainer: Any, loader: Any) -> bool:
        if error := _obstacle(trainer, loader):  # Only a subclass's own loader shows it this late.
            program.go_unprotected(error)
        return error is None
