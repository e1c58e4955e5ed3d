"""Modules: their state_dict, under names that torch.compile and DDP do not change."""

import contextlib
import functools
import itertools
import json
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import Module
from torch.nn.parameter import is_lazy

from ..._abi import RANK_LOCAL, REPLICATED, SHARD
from ..._state.protocol import Node, Unstorable
from ..._state.tree import MISSING, Walk, array_text, child, dict_text, dumps
from ..patching import replaced
from . import bnb, dtensors
from .tensors import TENSOR

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
_METHODS = ("_save_to_state_dict", "state_dict", "load_state_dict", "get_extra_state")
_HOOKS = ("_state_dict_hooks", "_state_dict_pre_hooks", "_load_state_dict_post_hooks")
_COUNTS = "track_running_stats"  # Lightning's BaseFinetuning turns it off and on.
_TRAINING = operator.attrgetter("training")


def unwrapped(module: Any) -> Any:
    while "_orig_mod" in module._modules or isinstance(module, _WRAPPERS):
        module = module._modules.get("_orig_mod", module._modules.get("module"))
    return module


def _is_ordinary(module: Module, quantized: bool) -> bool:
    """Whether its share of a state_dict is just its parameters, buffers and scales."""
    methods = _METHODS[quantized:]
    return (
        isinstance(module._parameters, dict)  # A scripted module's is not.
        and all(getattr(type(module), name) is getattr(Module, name) for name in methods)
        and not any(name in vars(module) for name in _METHODS)
        and not any(getattr(module, name, None) for name in _HOOKS)
    )


def _plain_key(key: str) -> str:
    return key.replace("_orig_mod.", "")


def _is_detached(item: Any, parameter: torch.Tensor) -> bool:
    if dtensors.is_one(item) and dtensors.is_one(parameter):
        own, others = dtensors.piece(item), dtensors.piece(parameter)
        return bool(own.is_set_to(others) or own.numel() == others.numel() == 0)
    return (
        type(item) is torch.Tensor
        and type(parameter) is torch.nn.Parameter
        and item.layout is torch.strided
        and not item.is_meta
        and (item.dtype, item.device) == (parameter.dtype, parameter.device)
        and item.is_set_to(parameter)
    )


def _save_quantized(
    layer: Module, scales: bnb.Scales, state: dict[str, Any], prefix: str, keep_vars: bool
) -> None:
    tensors = scales.tensors()
    Module._save_to_state_dict(layer, state, prefix, keep_vars)
    state.update({prefix + key: tensor for key, tensor in tensors.items()})


def _load_quantized(layer: Any, scales: bnb.Scales, state: Any, prefix: str, *_: Any) -> None:
    """The restore has filled its parameters."""
    own = {key.removeprefix(prefix): item for key, item in state.items() if key.startswith(prefix)}
    scales.put(own)
    if (bias := own.get("bias")) is not None and bias is not layer.bias:
        layer.bias.data = bias.data


class _Plan:
    """Where a module keeps its tensors. Reading them from there is far faster than state_dict."""

    def __init__(self, root: Module, path: str) -> None:
        self.root = root
        self.modules: dict[str, Module] = {}
        self._collect(root, "")
        self.scales = {p: s for p, m in self.modules.items() if (s := bnb.scales_of(m))}
        self.ordinary = all(_is_ordinary(m, p in self.scales) for p, m in self.modules.items())
        # A quantized layer casts its bias to the dtype of its input.
        self.castable = {child(path, f"{prefix}bias") for prefix in self.scales}
        self.norms = {p: m for p, m in self.modules.items() if _COUNTS in vars(m)}
        self._modes: tuple[list[bool], str] = ([], "")
        self._path = path
        self._sharing: dict[str, int] | None = None
        if not self.ordinary:
            return

        self.slots: dict[str, tuple[dict[str, Any], str]] = {}
        self.fixed = []
        for prefix, module in self.modules.items():
            for key, parameter in module._parameters.items():
                if parameter is not None:
                    self.slots[prefix + key] = (module._parameters, key)
                    self.fixed.append(child(path, prefix + key))
            for key, buffer in module._buffers.items():
                if key not in module._non_persistent_buffers_set:
                    self.slots[prefix + key] = (module._buffers, key)
                    # One that begins as a placeholder may take any shape.
                    if buffer is not None and (is_lazy(buffer) or buffer.numel() > 1):
                        self.fixed.append(child(path, prefix + key))
        scales = [(p, key) for p, found in self.scales.items() for key in found.tensors()]
        self.fixed += [child(path, p + key) for p, key in scales if bnb.Scales.has_fixed_shape(key)]
        self.fixed = [name for name in self.fixed if name not in self.castable]
        filled = {key: slot for key, slot in self.slots.items() if slot[0][slot[1]] is not None}
        keys = [*filled, *(prefix + key for prefix, key in scales)]
        self.possible = frozenset(child(path, key) for key in (*self.slots, *keys))
        self.names = [child(path, key) for key in keys]
        self.text = dict_text(zip(keys, map(array_text, self.names), strict=True))
        self._holders = [holder for holder, _ in filled.values()]
        self._keys = [key for _, key in filled.values()]
        everything = list(root.modules())
        self._tables: list[Any] = [t for m in everything for t in (m._parameters, m._buffers)]
        self._children = [module._modules for module in everything]
        self._shape = self._current_shape()

    def _collect(self, module: Any, prefix: str) -> None:
        if type(module).__name__ == "FullyShardedDataParallel":
            raise Unstorable("FullyShardedDataParallel hides its shards. Use fully_shard (FSDP2).")
        self.modules[prefix] = module
        for name, inner in module._modules.items():
            if inner is not None:
                self._collect(inner._modules.get("_orig_mod", inner), f"{prefix}{name}.")

    def _current_shape(self) -> object:
        flat = itertools.chain.from_iterable
        tables, children = list(filter(None, self._tables)), filter(None, self._children)
        return (
            list(flat(tables)),
            list(map(type, flat(map(dict.values, tables)))),
            list(map(id, flat(map(dict.values, children)))),
            [list(scales.tensors()) for scales in self.scales.values()],
        )

    def holds(self, root: Module) -> bool:
        return root is self.root and self.ordinary and self._shape == self._current_shape()

    def tensors(self) -> list[Any]:
        scales = [tensor for found in self.scales.values() for tensor in found.tensors().values()]
        return [*map(operator.getitem, self._holders, self._keys), *scales]

    @contextlib.contextmanager
    def scales_in_place(self) -> Iterator[None]:
        """Within it, the root's state_dict and load_state_dict leave scales where they are."""
        with contextlib.ExitStack() as stack:
            for prefix, scales in self.scales.items():
                layer = self.modules[prefix]
                save = functools.partial(_save_quantized, layer, scales)
                load = functools.partial(_load_quantized, layer, scales)
                stack.enter_context(
                    replaced(layer, _save_to_state_dict=save, _load_from_state_dict=load)
                )
            yield

    def sharing(self, replicas: Any) -> dict[str, int]:
        if self._sharing is None:
            buffers = self.root.named_buffers(remove_duplicate=False)
            flags = {key: RANK_LOCAL for key, _ in buffers}
            for key, parameter in self.root.named_parameters(remove_duplicate=False):
                flags[key] = REPLICATED if id(parameter) in replicas.parameters else SHARD
            for prefix, scales in self.scales.items():
                flags.update({prefix + key: RANK_LOCAL for key in scales.tensors()})
            self._sharing = {child(self._path, _plain_key(k)): flag for k, flag in flags.items()}
        return self._sharing

    def evaluating(self) -> str:
        """The modules in eval mode, as JSON text within JSON."""
        modes = list(map(_TRAINING, self.modules.values()))
        if modes != self._modes[0]:
            prefixes = [prefix for prefix, mode in zip(self.modules, modes) if not mode]
            self._modes = (modes, dumps(dumps(prefixes)))
        return self._modes[1]


class _Wrapped(NamedTuple):
    module: Module
    wrappers: list[Any]


class _Module(Node):
    """Its tree is [state_dict, the modules in eval mode], with the arrays right below its path.

    A third item says, for each DDP, whether it will next broadcast its buffers. A fourth, if there
    are layers that can keep running statistics, lists those that do not.
    """

    tag = "torch:module"
    places = ("", "", "", "")

    def write(self, walk: Walk, value: Any, path: str) -> str:
        module = unwrapped(value)
        plan = walk.context.caches.get(path)
        if not isinstance(plan, _Plan) or not plan.holds(module):
            plan = walk.context.caches[path] = _Plan(module, path)
        if plan.ordinary:
            walk.add(TENSOR, plan.names, plan.tensors())
            walk.fixed += plan.fixed
            walk.closed[f"{path}/"] = plan.possible
            text = plan.text
        else:
            with plan.scales_in_place():
                state = {_plain_key(key): item for key, item in module.state_dict().items()}
            fixed = [_plain_key(key) for key, _ in module.named_parameters()]
            for prefix, scales in plan.scales.items():
                fixed += [prefix + key for key in scales.tensors() if scales.has_fixed_shape(key)]
            names = (child(path, key) for key in fixed if torch.is_tensor(state.get(key)))
            walk.fixed += [name for name in names if name not in plan.castable]
            for key, parameter in module.named_parameters(remove_duplicate=False):
                if _is_detached(state.get(key := _plain_key(key)), parameter):
                    state[key] = parameter  # So that requires_grad is kept.
            text = walk.visit(state, path)
        items, wrappers = [text, plan.evaluating()], []
        if (replicas := walk.context.replicas) is not None:
            walk.sharing.update(plan.sharing(replicas))
            found = (replicas.wrappers.get(id(each)) for each in plan.modules.values())
            wrappers = [wrapper for wrapper in found if wrapper is not None]
            walk.shells[path, self.tag] = (self, _Wrapped(value, wrappers))
        if replicas is not None or plan.norms:
            items.append(dumps([bool(wrapper.require_forward_param_sync) for wrapper in wrappers]))
        if plan.norms:
            items.append(dumps([p for p, norm in plan.norms.items() if not vars(norm)[_COUNTS]]))
        return f"[{','.join(items)}]"

    def join(self, tree: Any, shell: Any) -> Any:
        if isinstance(shell, _Wrapped):
            for wrapper, broadcasts in zip(shell.wrappers, tree[2] if tree[2:] else ()):
                wrapper.require_forward_param_sync = broadcasts
            shell = shell.module
        state = {key: item for key, item in tree[0].items() if item is not MISSING}
        plan = _Plan(unwrapped(shell), "")
        if plan.ordinary:
            for prefix, scales in plan.scales.items():
                own = {key: state.get(prefix + key) for key in ("bias", *scales.tensors())}
                state.pop(f"{prefix}bias", None)
                _load_quantized(plan.modules[prefix], scales, own, "")
            for key, (holder, name) in plan.slots.items():
                if key in state and holder[name] is not state[key]:
                    holder[name] = state[key]  # A buffer that has appeared or changed its shape.
        else:
            with plan.scales_in_place():
                live = plan.root.state_dict()
                keys = {_plain_key(key): key for key in live}
                live.update({keys.get(key, key): item for key, item in state.items()})
                plan.root.load_state_dict(live)
        evaluating = set(json.loads(tree[1]))
        for prefix, module in plan.modules.items():
            if module.training == (prefix in evaluating):
                module.training = not module.training
        for prefix, norm in plan.norms.items() if tree[3:] else ():
            vars(norm)[_COUNTS] = prefix not in tree[3]
        return shell

    def value(self, shell: Any) -> Any:
        return shell.module if isinstance(shell, _Wrapped) else shell

    def loads_by_own_code(self, shell: Any) -> bool:
        return not _Plan(unwrapped(self.value(shell)), "").ordinary

    def loaded(self, tree: Any) -> Any:
        return tree[0]


MODULE = _Module()
