"""Parameter groups that change within the loop, as when a model is unfrozen layer by layer.

A new worker's optimizer has the first groups. So a changed one is recorded, with each parameter as
its number at the loop's start or else its tracked name, and is arranged so before a restore.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from ..._abi import mismatch
from ..._state.tree import Walk
from ..._state.trial import cannot_restore

_flat = itertools.chain.from_iterable


def _members(holder: Any) -> list[list[Any]]:
    """A LambdaLR has a function for each group, which no checkpoint can hold either."""
    if isinstance(holder, torch.optim.Optimizer):
        return [group["params"] for group in holder.param_groups]
    return [holder.lr_lambdas]


def _identities(members: list[list[Any]]) -> list[list[int]]:
    return [list(map(id, group)) for group in members]


class Groups:
    def __init__(
        self,
        optimizers: dict[str, Any],
        schedulers: dict[str, Any],
        walks: Callable[[], list[Walk]],
    ) -> None:
        lambdas = {path: each for path, each in schedulers.items() if hasattr(each, "lr_lambdas")}
        self._holders, self._walks = optimizers | lambdas, walks
        self._first = {p: list(map(list, _members(each))) for p, each in self._holders.items()}
        self._seen = {path: _identities(members) for path, members in self._first.items()}
        self._record: dict[str, Any] = {}

    def _named(self) -> dict[str, Any]:
        return {name: array for walk in self._walks() for name, array in walk.by_name().items()}

    def record(self) -> dict[str, Any]:
        for path, holder in self._holders.items():
            if (identities := _identities(_members(holder))) != self._seen[path]:
                self._seen[path] = identities
                if identities == _identities(self._first[path]):
                    del self._record[path]
                    continue
                known: dict[int, int | str] = {id(a): name for name, a in self._named().items()}
                known.update({id(each): n for n, each in enumerate(_flat(self._first[path]))})
                self._record[path] = {
                    "members": [list(map(known.get, group)) for group in identities],
                    "names": [g.get("param_names") for g in getattr(holder, "param_groups", ())],
                }
        return self._record

    def check(self) -> None:
        for path, record in self._record.items():
            if None in _flat(record["members"]):
                remedy = (
                    "a parameter that is in no tracked model. Give that model to the Run"
                    if isinstance(self._holders[path], torch.optim.Optimizer)
                    else "a function that it lacked before the loop. Use one that it has"
                )
                raise cannot_restore(path, f"it has gained {remedy}.")

    def arrange(self, saved: dict[str, Any]) -> None:
        for path, holder in self._holders.items():
            if path in saved:
                members = self._resolve(path, saved[path]["members"])
                names = saved[path]["names"]
            elif _identities(_members(holder)) != _identities(self._first[path]):
                members, names = self._first[path], []  # Code that ran again has changed them.
            else:
                continue
            if isinstance(holder, torch.optim.Optimizer):
                _regroup(holder, members, names)
            else:
                holder.lr_lambdas[:] = members[0]

    def _resolve(self, path: str, members: list[list[Any]]) -> list[list[Any]]:
        known: dict[Any, Any] = dict(enumerate(_flat(self._first[path]))) | self._named()
        for member in _flat(members):
            if member not in known:
                raise mismatch(
                    f"the saved '{path}' has the parameter {member!r}, which the trainer lacks. "
                    "Use the original model and optimizer, or a new run directory."
                )
        return [[known[member] for member in group] for group in members]


def _regroup(optimizer: Any, members: list[list[Any]], names: list[list[str] | None]) -> None:
    groups = optimizer.param_groups
    del groups[len(members) :]
    for number, parameters in enumerate(members):
        own_names = names[number] if names else None
        if number < len(groups):
            groups[number]["params"][:] = parameters
            groups[number].update({"param_names": own_names} if own_names else {})
        else:
            given = list(zip(own_names, parameters, strict=True)) if own_names else parameters
            type(optimizer).add_param_group(optimizer, {"params": list(given)})
    _accept_again(optimizer, _identities(members))


def _accept_again(optimizer: Any, restored: list[list[int]]) -> None:
    """The code that added a group runs again after a resume in that epoch."""

    def add_param_group(param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        if not isinstance(given, set):
            given = param_group["params"] = [given] if torch.is_tensor(given) else list(given)
        identities = [id(each[1] if isinstance(each, tuple) else each) for each in given]
        if identities in restored:
            restored.remove(identities)
        else:
            type(optimizer).add_param_group(optimizer, param_group)

    optimizer.add_param_group = add_param_group
