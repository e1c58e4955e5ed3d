"""Acts right before or after the import of a module."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_actions: dict[str, Callable[[ModuleType], object]] = {}
_notices: dict[str, Callable[[], object]] = {}


def before(name: str, notice: Callable[[], object]) -> None:
    """At once, if the module is loaded already."""
    if name in sys.modules:
        notice()
    else:
        _notices[name] = notice
        _watch()


def after(name: str, action: Callable[[ModuleType], object]) -> None:
    """At once, if the module is loaded already."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _actions[name] = action
        _watch()


def _watch() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if notice := _notices.pop(name, None):
            notice()
        # Meanwhile it is not ours, since another finder may ask all of them in turn.
        if (action := _actions.pop(name, None)) is None:
            return None
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            _actions[name] = action
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if action := _actions.pop(name, None):
            action(module)
