"""What defines a scheduler's schedule, as opposed to how far it has come."""

import dis
import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler

_PROGRESS = frozenset({
    "last_epoch", "_step_count", "_last_lr", "_is_initial", "_get_lr_called_within_step", "T_cur",
    "T_i", "best", "num_bad_epochs", "cooldown_counter", "verbose",
})  # fmt: skip
_READ_ELSEWHERE = frozenset({"base_lrs", "lr_lambdas", "_schedulers"})
_LONGEST, _DEEPEST = 64, 3


def unwrapped(scheduler: Any) -> Any:
    wrapped = type(scheduler).__module__.startswith("accelerate.")
    return getattr(scheduler, "scheduler", None) if wrapped else scheduler


def optimizer_of(scheduler: Any) -> Any:
    held = getattr(unwrapped(scheduler), "__dict__", {}).values()
    return next((each for each in held if isinstance(each, Optimizer)), None)


def is_scheduler(value: Any) -> bool:
    """Those of timm and many scripts have no base class, but are all alike in this."""
    held = getattr(unwrapped(value), "__dict__", {})
    return (
        not isinstance(value, Optimizer | torch.nn.Module)
        and optimizer_of(value) is not None
        and all(hasattr(value, name) for name in ("step", "state_dict"))
        and not any(isinstance(each, torch.nn.Module) for each in held.values())
    )


def is_standard(scheduler: Any) -> bool:
    return isinstance(scheduler, lr_scheduler.LRScheduler | lr_scheduler.ReduceLROnPlateau)


def follows_the_step(scheduler: Any) -> bool:
    """Whether its rates depend on nothing but the number of its steps."""
    return is_standard(scheduler) and not isinstance(scheduler, lr_scheduler.ReduceLROnPlateau)


def steps_of(scheduler: Any) -> int:
    if isinstance(scheduler, lr_scheduler.ChainedScheduler):
        return steps_of(scheduler._schedulers[0])
    return int(getattr(scheduler, "last_epoch", 0))


def plain(value: Any) -> Any:
    """A setting as JSON, or None if it is something else."""
    if isinstance(value, bool | int | float | str):
        return value
    if torch.is_tensor(value) or type(value).__module__ == "numpy":
        return value.item() if getattr(value, "shape", None) == () else None
    if isinstance(value, list | tuple | range) and len(value) <= _LONGEST:
        items = list(map(plain, value))
        return None if None in items else items
    if isinstance(value, Mapping) and len(value) <= _LONGEST:
        return {str(key): item for key, each in value.items() if (item := plain(each)) is not None}
    return None


def settings(scheduler: Any) -> dict[str, Any]:
    found = {"class": type(scheduler).__name__}
    for key, value in scheduler.state_dict().items():
        if key not in _PROGRESS and key not in _READ_ELSEWHERE:
            found[key] = plain(value)
    for number, inner in enumerate(getattr(scheduler, "_schedulers", ())):
        found.update({f"{key} of part {number}": each for key, each in settings(inner).items()})
    functions = list({id(each): each for each in getattr(scheduler, "lr_lambdas", ())}.values())
    for number, function in enumerate(functions):
        where = f" of function {number}" if functions[1:] else ""
        found.update({name + where: each for name, each in _numbers_in(function, _DEEPEST)})
    return {key: value for key, value in found.items() if value is not None}


def _numbers_in(function: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """The values that a function of the step reads. Calling it could have effects."""
    if depth == 0:
        return
    if isinstance(function, functools.partial):
        yield "function", getattr(function.func, "__name__", None)
        yield from ((f"argument {n}", plain(value)) for n, value in enumerate(function.args))
        yield from _numbers_in(function.func, depth)
        yield from ((name, plain(value)) for name, value in function.keywords.items())
        return
    owner = getattr(function, "__self__", function)
    if not isinstance(function, types.FunctionType | types.MethodType):
        function = type(function).__call__
    function = getattr(function, "__func__", function)
    if not isinstance(function, types.FunctionType):
        return

    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    given = dict(zip(reversed(parameters), reversed(function.__defaults__ or ())))
    given.update(function.__kwdefaults__ or {})
    if owner is not function and parameters:
        given[parameters[0]] = owner
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        given[name] = _attribute(cell, "cell_contents")
    constants: set[float] = set()
    for name, value in _loads(code, function.__globals__ | given, constants):
        if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
            yield from ((f"{n} in {name}", each) for n, each in _numbers_in(value, depth - 1))
        elif not isinstance(value, str | Mapping):
            yield name, plain(value)
    if "-packages/" not in code.co_filename:  # A library's may differ between its releases.
        yield "constants", sorted(constants)


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:  # noqa: BLE001 - A property may have no answer before the loop.
        return None


def _loads(
    code: types.CodeType, scope: Mapping[str, Any], constants: set[float]
) -> Iterator[tuple[str, Any]]:
    """Each `name`, `name.attribute` or `name["key"]` that the code reads from `scope`."""
    name, value = "", None
    for step in dis.get_instructions(code):
        operation, operand = step.opname, step.argval
        if name and operation in ("LOAD_ATTR", "LOAD_METHOD"):
            name, value = f"{name}.{operand}", _attribute(value, operand)
            continue
        is_constant = operation in ("LOAD_CONST", "LOAD_SMALL_INT")
        if is_constant and isinstance(value, Mapping) and isinstance(operand, str):
            name, value = f"{name}[{operand!r}]", value.get(operand)
            continue
        if name:
            yield name, value
        name, value = "", None
        if is_constant:
            items = operand if isinstance(operand, tuple) else (operand,)
            constants.update(item for item in items if type(item) in (int, float))
        elif operation.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
            *earlier, last = operand if isinstance(operand, tuple) else (operand,)
            own = set(code.co_varnames) - set(code.co_varnames[: code.co_argcount])
            yield from ((each, scope[each]) for each in earlier if each in scope)
            if last in scope and last not in own:
                name, value = last, scope[last]
