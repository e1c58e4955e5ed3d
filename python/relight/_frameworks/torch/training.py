"""A run's optimizers and schedulers, seen together with the models that they train."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.optim import Optimizer

from ..._state.nodes import Stateful
from ..._state.tree import Walk, child
from . import schedules
from .groups import Groups
from .optimizer import innermost
from .settings import Settings
from .untracked import UntrackedOptimizers
from .updates import UpdateHooks


def _tracked_objects(walks: list[Walk]) -> Iterator[tuple[str, Any]]:
    """Then what they hold, since a class of the user's may save an optimizer with its own state."""
    nodes = [(path, node, node.value(shell)) for w in walks for path, node, shell in w.nodes()]
    yield from ((path, value) for path, _, value in nodes)
    for path, node, value in nodes:
        if isinstance(node, Stateful) and not schedules.is_scheduler(value):
            for name, held in getattr(value, "__dict__", {}).items():
                yield child(path, name), held


class Training:
    """Made as the loop begins, when they are as the script has made them."""

    def __init__(self, walks: Callable[[], list[Walk]]) -> None:
        optimizers: dict[int, tuple[str, Any]] = {}
        schedulers: dict[int, tuple[str, Any]] = {}
        for path, value in _tracked_objects(walks()):
            if isinstance(value, Optimizer):
                optimizers.setdefault(id(innermost(value)), (path, innermost(value)))
            elif schedules.is_scheduler(value):
                schedulers.setdefault(id(value), (path, value))
        by_path = dict(optimizers.values()), dict(schedulers.values())
        self._settings, self._groups = Settings(*by_path), Groups(*by_path, walks)
        self._untracked = UntrackedOptimizers(walks)
        self._saved: dict[str, Any] = {}
        self._optimizers = list(by_path[0].values())
        self._updates: UpdateHooks | None = None
        self.after_restore = self._settings.apply_changes
        self.regrouped, self.check_snapshot = self._groups.record, self._groups.check

    def listen(self, before_update: Callable[[], None]) -> None:
        self._untracked.listen()
        self._updates = UpdateHooks(self._optimizers, before_update)

    def at_boundary(self) -> None:
        self._untracked.at_boundary()
        for start in self._settings.starts:
            start.note_added()

    def close(self) -> None:
        self._untracked.close()
        if self._updates:
            self._updates.close()
        for start in self._settings.starts:
            start.close()

    def compare(self, saved: dict[str, Any], allows_changes: bool, refuses: bool) -> None:
        self._saved = saved
        self._settings.compare(saved.get("settings"), allows_changes, refuses)

    def before_restore(self) -> None:
        self._groups.arrange(self._saved.get("groups", {}))

    def record(self) -> dict[str, Any]:
        parts = {"settings": self._settings.record, "groups": self._groups.record()}
        return {name: part for name, part in parts.items() if part}
