"""The rates and schedules that the script starts with, which a restore would otherwise overrule.

They are compared with those that the run started with. What it has made of them since is state.
"""

import copy
import math
import warnings
import weakref
from typing import Any

import torch

from ..._abi import Error, mismatch, process
from . import schedules
from .optimizer import innermost

# The second row chooses an implementation, often by the machine, and the saved state suits that.
_NO_SETTINGS = frozenset({
    "params", "param_names",
    "foreach", "fused", "capturable", "differentiable",
})  # fmt: skip
_RATES = frozenset({"lr", "initial_lr", "max_lr", "min_lr"})
_MOST_SHOWN = 6
# The rates that a Run left in an optimizer, which a notebook may then give to the next Run.
_left: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()

Changes = dict[str, dict[str, tuple[Any, Any]]]  # By owner and name: the run's, and the script's.


def _group_settings(group: dict[str, Any]) -> dict[str, Any]:
    found = {key: schedules.plain(item) for key, item in group.items() if key not in _NO_SETTINGS}
    if "initial_lr" in found:  # A scheduler has already changed the rate.
        found["lr"] = found.pop("initial_lr")
    if "max_momentum" in found:
        found["momentum"] = found["betas"] = None
    return {key: value for key, value in found.items() if value is not None}


def _differ(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):  # Machines round `pow` differently.
        return repr(old) != repr(new) and not math.isclose(old, new, rel_tol=1e-12)
    return bool(old != new)


def _set(group: dict[str, Any], key: str, value: Any) -> None:
    if torch.is_tensor(group.get(key)):
        group[key].fill_(value)  # A CUDA graph may hold its address.
    else:
        group[key] = value


class _Start:
    """An optimizer and its schedulers as the script has made them."""

    def __init__(self, path: str, optimizer: Any, schedulers: dict[str, Any]) -> None:
        self.path, self._optimizer, self._schedulers = path, optimizer, schedulers
        self._groups = [
            copy.deepcopy({key: item for key, item in group.items() if key not in _NO_SETTINGS})
            for group in optimizer.param_groups
        ]
        self._states = {p: copy.deepcopy(each.state_dict()) for p, each in schedulers.items()}
        self.stepped = {p: s for p, s in schedulers.items() if schedules.follows_the_step(s)}
        self._owners = [f"{path}, group {number}" for number in range(len(self._groups))]
        self._as_left = _left.get(optimizer) == self.rates()
        self.added: list[float | None] = []  # The unscheduled rate of each group that the run adds.

    def close(self) -> None:
        _left[self._optimizer] = self.rates()

    def _factor(self) -> float:
        """What the schedule has made of the first group's rate."""
        first = self._optimizer.param_groups[0]
        return float(first["lr"] / first["initial_lr"]) if first.get("initial_lr") else 1.0

    def note_added(self) -> None:
        for group in self._optimizer.param_groups[len(self._groups) + len(self.added) :]:
            factor = self._factor() if "lr" in group else 0
            self.added.append(float(group["lr"]) / factor if factor else None)

    def describe(self) -> dict[str, Any]:
        groups = map(_group_settings, self._optimizer.param_groups)
        found = dict(zip(self._owners, groups, strict=False))
        found.update({path: schedules.settings(each) for path, each in self._schedulers.items()})
        first = next(iter(self._optimizer.state.values()), None)
        steps = schedules.plain(first.get("step")) if isinstance(first, dict) else None
        progress = [steps or int(first is not None)]
        progress += map(schedules.steps_of, self._schedulers.values())
        return {
            "class": type(self._optimizer).__name__,
            "progress": -1 if self._as_left else max(progress),
            "settings": found,
            "added": self.added,
        }

    def changes(self, old: dict[str, Any], new: dict[str, Any]) -> Changes:
        moving: set[tuple[str, str]] = set()
        if old["progress"] != new["progress"]:  # The script has loaded a checkpoint of its own.
            groups = zip(self._owners, self._groups, strict=True)
            moving.update((owner, "lr") for owner, group in groups if "initial_lr" not in group)
            for path, scheduler in self._schedulers.items():
                if not schedules.is_standard(scheduler):
                    moving.update((path, key) for key in new["settings"][path])
        found: Changes = {}
        for owner, settings in new["settings"].items():
            for key, before in old["settings"].get(owner, {}).items():
                if _differ(before, settings.get(key, before)) and (owner, key) not in moving:
                    found.setdefault(owner, {})[key] = (before, settings[key])
        return found

    def apply(self, changes: Changes) -> None:
        """To the restored state, so that it goes on as if the run had begun with them."""
        replays = any(path in changes for path in self.stepped)
        groups = list(zip(self._optimizer.param_groups, self._groups, self._owners, strict=False))
        for group, first, owner in groups:
            for key, (old, new) in changes.get(owner, {}).items():
                replays |= key in _RATES or key.endswith("_momentum")
                if key == "lr":  # By as much as the run has lowered it, if it has.
                    now = float(group["lr"])
                    _set(group, "lr", new * (now / old) if old and _differ(old, now) else new)
                    key = "initial_lr"
                if key in first:
                    _set(group, key, first[key])
        for path, scheduler in self._schedulers.items():
            if path not in self.stepped:
                self._merge(scheduler, self._states[path], changes.get(path, {}))
        if replays and self.stepped:
            for group, first, _ in groups:
                for key in ("lr", *(("momentum", "betas") if "max_momentum" in first else ())):
                    if key in first:
                        _set(group, key, first[key])
            self._replay(self.stepped)

    def _merge(self, scheduler: Any, first: dict[str, Any], changed: dict[str, Any]) -> None:
        state = scheduler.state_dict() | {key: first[key] for key in changed if key in first}
        if "_last_lr" in state:
            state["_last_lr"] = [float(group["lr"]) for group in self._optimizer.param_groups]
        if "base_lrs" in first:
            state["base_lrs"] = first["base_lrs"] + state["base_lrs"][len(first["base_lrs"]) :]
        scheduler.load_state_dict(state)

    def _replay(self, schedulers: dict[str, Any]) -> None:
        """Most schedulers work each rate out from the last, so there is no jumping ahead."""
        groups, count = self._optimizer.param_groups, len(self._groups)
        added = groups[count:]  # By the run.
        del groups[count:]
        with warnings.catch_warnings(), process.no_hang_timeout():
            warnings.simplefilter("ignore")  # Of a scheduler's step with no optimizer's before it.
            for path, scheduler in schedulers.items():
                steps, held = schedules.steps_of(scheduler), vars(scheduler)
                tails = {k: held[k][count:] for k in ("base_lrs", "lr_lambdas") if k in held}
                for key in tails:
                    held[key] = held[key][:count]
                scheduler.load_state_dict(copy.deepcopy(self._states[path]))
                # OneCycleLR refuses to go beyond its end.
                steps = min(steps, getattr(scheduler, "total_steps", steps))
                for _ in range(steps - schedules.steps_of(scheduler)):
                    scheduler.step()
                for key, tail in tails.items():
                    held[key] = held[key] + tail
        groups += added
        # A scheduler with a function for each group leaves out those that came later.
        reached = min(len(getattr(each, "lr_lambdas", groups)) for each in schedulers.values())
        for group, rate in zip(groups[count:reached], self.added, strict=False):
            if rate is not None:
                _set(group, "lr", rate * self._factor())

    def rates(self) -> str:
        groups = self._optimizer.param_groups
        return ", ".join(dict.fromkeys(str(schedules.plain(each.get("lr"))) for each in groups))


def _listed(changes: Changes) -> str:
    lines: dict[str, str] = {}  # Groups often share a setting, which is named once.
    for owner, changed in changes.items():
        for key, (old, new) in changed.items():
            lines.setdefault(f"{key} {new} instead of {old}", owner)
    shown = [f"{line} ({owner})" for line, owner in lines.items()]
    return "; ".join(shown[:_MOST_SHOWN]) + ("; and more" if shown[_MOST_SHOWN:] else "")


def _refusal(changes: Changes) -> Error:
    return mismatch(
        f"the script starts with other settings than this run did: {_listed(changes)}. "
        f"Give {process.advice('allow-changes')} to go on with the new ones, or "
        f"{process.advice('fresh')} to start over, or put the old ones back."
    )


class Settings:
    def __init__(self, optimizers: dict[str, Any], schedulers: dict[str, Any]) -> None:
        inner = {path: schedules.unwrapped(each) for path, each in schedulers.items()}
        self.starts = []
        for path, one in optimizers.items():
            own = {p: s for p, s in inner.items() if innermost(schedules.optimizer_of(s)) is one}
            self.starts.append(_Start(path, one, own))
        self.record = {start.path: start.describe() for start in self.starts}
        self._saved: dict[str, Any] | None = None
        self._allowed = self._said = False

    def _changes(self, start: _Start, saved: dict[str, Any]) -> Changes:
        old = saved.get(start.path)
        return start.changes(old, self.record[start.path]) if old else {}

    def compare(self, saved: dict[str, Any] | None, allowed: bool, refuses: bool) -> None:
        """Without `refuses`, another worker of this command has already compared them."""
        self._saved, self._allowed = saved, allowed
        for start in self.starts:
            old, new = (saved or {}).get(start.path), self.record[start.path]
            start.added[:] = old["added"] if old else []
            if old and old["class"] != new["class"]:
                raise mismatch(
                    f"the saved '{start.path}' is a {old['class']}, whose state does not suit a "
                    f"{new['class']}. Put it back, or start over with {process.advice('fresh')}."
                )
        if saved is None or allowed:
            return
        if not refuses:
            self.record = saved
        changes = {k: v for start in self.starts for k, v in self._changes(start, saved).items()}
        if changes:
            raise _refusal(changes)

    def apply_changes(self) -> None:
        """After each restore."""
        for start in self.starts:
            saved = self._saved
            if saved is None:  # An earlier release recorded no start. The state is all there is.
                progress = self.record[start.path]["progress"]
                saved = {start.path: start.describe() | {"progress": progress}}
            if not (changes := self._changes(start, saved)):
                continue
            if self._allowed:
                start.apply(changes)
                said = f"going on with {_listed(changes)}. The rate is now {start.rates()}"
            elif start.stepped and any("lr" in changed for changed in changes.values()):
                raise _refusal(changes)  # The scheduler has kept the rate that the run began with.
            else:
                said = (
                    f"warning: the script has {_listed(changes)}. The checkpoint does not say how "
                    "the run began, so its values stand"
                )
            if not self._said:
                process.say(said)
        self._said = True
