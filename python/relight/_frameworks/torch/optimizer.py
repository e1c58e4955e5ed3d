"""Optimizers, with the gradients that they have yet to apply, and GradScaler."""

import itertools
import json
import operator
import sys
from typing import Any

import torch
from torch.optim import Optimizer

from ..._abi import RANK_LOCAL, REPLICATED, SHARD, mismatch
from ..._state.protocol import Node, Unstorable
from ..._state.tree import MISSING, Context, Walk, dumps
from . import bnb, dtensors
from .tensors import TENSOR

_HOOKS = ("state_dict_pre", "state_dict_post", "load_state_dict_pre", "load_state_dict_post")
_GRAD = operator.attrgetter("grad")
_flat = itertools.chain.from_iterable


def _parameters(optimizer: Any) -> list[torch.Tensor]:
    return list(_flat(group["params"] for group in optimizer.param_groups))


def state_owner(optimizer: Any) -> Any:
    """What has this rank's state. ZeroRedundancyOptimizer's state_dict wants every rank's."""
    package = sys.modules.get("torch.distributed.optim")
    zero: Any = getattr(package, "ZeroRedundancyOptimizer", ())
    if not isinstance(optimizer, zero):
        return optimizer
    if optimizer._overlap_with_ddp:
        raise Unstorable("with overlap_with_ddp, it has no state until DDP has run. Turn that off.")
    return optimizer.optim


def innermost(optimizer: Any) -> Any:
    """Within Accelerate's wrapper, or one like it."""
    inner = getattr(optimizer, "optimizer", None)
    return innermost(inner) if isinstance(inner, Optimizer) else optimizer


def _steps_alike_on_all_ranks(optimizer: Any) -> bool:
    """Others may divide their state among the ranks, with no sign of it."""
    classes = type(innermost(optimizer)).__mro__
    owner = next((cls for cls in classes if "step" in vars(cls)), object)
    return owner.__module__.startswith("torch.optim.")


def _is_ordinary(optimizer: Any) -> bool:
    optimizer = state_owner(optimizer)
    return (
        type(optimizer).state_dict is Optimizer.state_dict
        and type(optimizer).load_state_dict is Optimizer.load_state_dict
        and not any(getattr(optimizer, f"_optimizer_{name}_hooks", None) for name in _HOOKS)
    )


def _loaded_here(optimizer: Any) -> Any:
    """The optimizer to fill, or None if its own load_state_dict must do that."""
    while type(optimizer).__module__.startswith("accelerate."):
        optimizer = optimizer.optimizer
    return optimizer if bnb.is_optimizer(optimizer) or _is_ordinary(optimizer) else None


class _Watch:
    """Tells whether an optimizer's gradients are spent, or are being accumulated."""

    def __init__(self, optimizer: Any, context: Context) -> None:
        self.optimizer, self._context = optimizer, context
        self._stepped: object = None
        self.layout: object = None  # For which the rest was worked out:
        self.names: list[str] = []
        self.text = self.described = ""
        self._hook: Any = None

    def listen(self) -> None:
        inner = innermost(self.optimizer)
        if self._hook is None and hasattr(inner, "_optimizer_step_post_hooks"):
            self._hook = inner.register_step_post_hook(lambda *_: self.spend())
            self._context.at_close.append(self._hook.remove)

    def _gradient_version(self) -> object:
        """Changes with every step, backward pass and zero_grad."""
        for group in self.optimizer.param_groups:
            for parameter in reversed(group["params"]):
                if (grad := parameter.grad) is not None:
                    return self._context.ticks, id(grad), grad._version
        return self._context.ticks

    def spend(self) -> None:
        if not torch.compiler.is_compiling():
            self._stepped = self._gradient_version()

    def spent(self) -> bool:
        return self._stepped == self._gradient_version()


class _Optimizer(Node):
    """Its tree is [state_dict, gradients or None if they are spent, the parameters described]."""

    tag = "torch:optimizer"
    places = ("", "/grads", "")

    def write(self, walk: Walk, value: Any, path: str) -> str:
        watch = walk.context.caches.get(path)
        if not isinstance(watch, _Watch) or watch.optimizer is not value:
            watch = walk.context.caches[path] = _Watch(value, walk.context)
        if walk.context.lasting:
            watch.listen()
        walk.shells[path, self.tag] = (self, watch)

        parameters = _parameters(value)
        identities = list(map(id, parameters))
        if not isinstance(watch.layout, tuple) or watch.layout[0] != identities:
            watch.layout = (identities, None)
            watch.described = dumps(dumps([[p.device.type, *p.shape] for p in parameters]))
        if (replicas := walk.context.replicas) is not None:
            walk.sharing.update({f"{path}/state": SHARD, f"{path}/grads": RANK_LOCAL})
            alike = _steps_alike_on_all_ranks(value)
            for number, identity in enumerate(identities):
                if alike and identity in replicas.parameters:
                    walk.sharing[f"{path}/state/{number}"] = REPLICATED
                elif dtensors.is_one(parameters[number]):  # Its count of steps is no shard.
                    walk.sharing[f"{path}/state/{number}"] = None
        if _is_ordinary(value):
            state = self._state(walk, watch, parameters, f"{path}/state")
            groups = walk.visit(self._groups(value), f"{path}/param_groups")
            text = f'{{"dict":{{"state":{state},"param_groups":{groups}}}}}'
        else:
            text = walk.visit(value.state_dict(), path)
        return f"[{text},{self._grads(walk, watch, parameters, path)},{watch.described}]"

    @staticmethod
    def _state(walk: Walk, watch: _Watch, parameters: list[torch.Tensor], path: str) -> str:
        state = state_owner(watch.optimizer).state
        assert isinstance(watch.layout, tuple)
        identities = watch.layout[0]
        by_identity = dict(zip(map(id, state), state.values(), strict=True))
        held = list(map(by_identity.get, identities, itertools.repeat({})))
        values = list(_flat(map(dict.values, held)))
        # The usual case: only tensors, all under the keys that they had last time.
        usual = len(by_identity) <= len(held) and {torch.Tensor}.issuperset(map(type, values))
        layout = (identities, list(map(len, held)), list(_flat(held)), len(state))
        if usual and layout == watch.layout:
            walk.add(TENSOR, watch.names, values)
            return watch.text

        before = len(walk.arrays.get(TENSOR, ([],))[0])
        numbered: dict[Any, Any] = {i: dict(entry) for i, entry in enumerate(held) if entry}
        others = {key: item for key, item in state.items() if not torch.is_tensor(key)}
        text = walk.visit(numbered | others, path)
        if usual and not others:
            watch.layout, watch.text = layout, text
            watch.names = walk.arrays.get(TENSOR, ([],))[0][before:]
        return text

    @staticmethod
    def _groups(optimizer: Any) -> list[dict[str, Any]]:
        groups, first = [], 0
        for group in optimizer.param_groups:
            groups.append({**group, "params": list(range(first, first + len(group["params"])))})
            first += len(group["params"])
        return groups

    @staticmethod
    def _grads(walk: Walk, watch: _Watch, parameters: list[torch.Tensor], path: str) -> str:
        if watch.spent():
            return "null"
        grads = {
            str(number): grad
            for number, grad in enumerate(map(_GRAD, parameters))
            if grad is not None and not grad.is_sparse
        }
        walk.unwatched += [f"{path}/grads/{number}" for number in grads]  # GradScaler's overflows.
        return walk.visit(grads, f"{path}/grads")

    def join(self, tree: Any, shell: Any) -> Any:
        saved, grads, described = tree
        optimizer = shell.optimizer
        if (inner := _loaded_here(optimizer)) is not None:
            self._load(inner, saved, json.loads(described))
        else:
            optimizer.load_state_dict(saved)
        if grads is None:
            shell.spend()
            return optimizer
        for number, parameter in enumerate(_parameters(optimizer)):
            grad = grads.get(str(number))
            fits = grad is not None and grad is not MISSING and grad.shape == parameter.shape
            parameter.grad = grad.to(parameter.device) if fits else None
        return optimizer

    def value(self, shell: Any) -> Any:
        return shell.optimizer

    def owners(self, shell: Any, path: str) -> dict[str, Any]:
        numbered = list(enumerate(_parameters(shell.optimizer)))
        return {f"{path}/{part}/{n}": each for part in ("state", "grads") for n, each in numbered}

    def loads_by_own_code(self, shell: Any) -> bool:
        return _loaded_here(shell.optimizer) is None

    def try_loading(self, tree: Any, value: Any) -> None:
        value.load_state_dict(tree[0])

    @staticmethod
    def _load(optimizer: Any, saved: Any, described: list[list[Any]]) -> None:
        """Unlike load_state_dict, this casts nothing and keeps each tensor where it is."""
        sizes = [len(group["params"]) for group in optimizer.param_groups]
        if sizes != (saved_sizes := [len(group["params"]) for group in saved["param_groups"]]):
            raise mismatch(
                f"the saved optimizer has groups of {saved_sizes} parameters, but the trainer's "
                f"has {sizes}. Use the original model and optimizer, or a new run directory."
            )
        quantized = bnb.is_optimizer(optimizer)
        states = state_owner(optimizer).state
        states.clear()
        states.update({k: v for k, v in saved["state"].items() if not isinstance(k, int)})
        for group, saved_group in zip(optimizer.param_groups, saved["param_groups"], strict=True):
            group.update({k: v for k, v in saved_group.items() if k not in _OWN_KEYS})
            steps_on_device = group.get("fused") or group.get("capturable")
            for parameter, number in zip(group["params"], saved_group["params"], strict=True):
                device, *shape = described[number]
                if number not in saved["state"] or shape != list(parameter.shape):
                    continue  # Only a partial load gets this far with another shape.
                state = saved["state"][number]
                state = states[parameter] = bnb.unnested(state) if quantized else state
                for key, item in state.items() if device != parameter.device.type else ():
                    if torch.is_tensor(item) and (key != "step" or steps_on_device):
                        state[key] = item if bnb.is_paged(item) else item.to(parameter.device)

    def loaded(self, tree: Any) -> Any:
        return tree[0]


_OWN_KEYS = ("params", "param_names")


class _Scaler(Node):
    """GradScaler.state_dict() would wait for the GPU, to turn two tensors into numbers."""

    tag = "torch:grad_scaler"
    _SETTINGS = ("growth_factor", "backoff_factor", "growth_interval")
    _FIELDS = (*_SETTINGS, "scale", "growth_tracker", "init_scale", "init_growth_tracker")

    def split(self, value: Any) -> Any:
        return {key: getattr(value, f"_{key}") for key in self._FIELDS} if value._enabled else {}

    def join(self, tree: Any, shell: Any) -> Any:
        for key, item in tree.items() if shell._enabled else ():
            setattr(shell, f"_{key}", item)
        return shell

    def loaded(self, tree: Any) -> Any:
        if not tree:
            return {}
        begun = tree["scale"] is not None
        return {
            "scale": float(tree["scale" if begun else "init_scale"]),
            "_growth_tracker": int(tree["growth_tracker" if begun else "init_growth_tracker"]),
            **{key: tree[key] for key in self._SETTINGS},
        }


OPTIMIZER = _Optimizer()
SCALER = _Scaler()
