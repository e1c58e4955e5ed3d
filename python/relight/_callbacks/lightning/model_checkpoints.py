"""Lets a ModelCheckpoint redo its saves, and end with the files of a fit that had no fault.

The state knows which files the steps up to it have left. The run's notes know what any attempt has
written or removed. They differ by what the abandoned steps did.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from ..._frameworks.patching import replaced
from .notes import Notes

# They steer the next save or are a part of it, and its load_state_dict does not restore them.
_FORGOTTEN = (
    "_last_global_step_saved", "_last_checkpoint_saved", "_defer_save_until_validation",
    "current_score",
)  # fmt: skip


def _stamp(path: str) -> list[int] | None:
    """None for a file in a bucket, or one that is still being written."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _named_by(saver: Any) -> set[str]:
    return {*saver.best_k_models, saver.best_model_path, saver.last_model_path} - {""}


class ModelCheckpoints:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._savers = [c for c in trainer.checkpoint_callbacks if hasattr(c, "best_k_models")]
        self._kept: set[str] = set()
        self._notes: Notes | None = None

    def state(self) -> dict[str, Any]:
        savers = {
            saver.state_key: {name: vars(saver)[name] for name in _FORGOTTEN if name in vars(saver)}
            for saver in self._savers
        }
        return {"files": sorted(self._kept), "savers": savers}

    def put(self, state: dict[str, Any]) -> None:
        self._kept = set(state.get("files", ()))
        for saver in self._savers:
            vars(saver).update(state.get("savers", {}).get(saver.state_key, {}))

    @contextlib.contextmanager
    def noting(self, notes: Notes | None) -> Iterator[None]:
        """Only rank 0 has `notes`."""
        self._notes = notes
        with contextlib.ExitStack() as stack:
            for saver in self._savers:
                wrapped = {
                    name: functools.partial(wrapper, saver, getattr(saver, name))
                    for name, wrapper in (
                        ("file_exists", self._exists),
                        ("_save_checkpoint", self._write),
                        ("_link_checkpoint", self._write),
                        ("_remove_checkpoint", self._remove),
                    )
                }
                stack.enter_context(replaced(saver, **wrapped))
            yield

    @functools.cached_property
    def _latest(self) -> dict[str, dict[str, Any]]:
        """The latest note on each file. A standby must not read them before it takes over."""
        notes = self._notes.read() if self._notes else []
        return {note["file"]: note for note in notes if "file" in note}

    def _note(self, path: str, **note: Any) -> None:
        if self._notes:
            self._latest[path] = note
            self._notes.add(file=path, **note)

    def _is_abandoned(self, path: str) -> bool:
        """Whether abandoned steps wrote it, and nobody has since."""
        note = self._latest.get(path, {})
        return "by" in note and path not in self._kept and note["stamp"] in (None, _stamp(path))

    def _is_lost(self, path: str) -> bool:
        """Whether abandoned steps removed it."""
        return path in self._kept and "removed" in self._latest.get(path, {})

    def _exists(self, _: Any, exists: Callable[..., bool], filepath: str, trainer: Any) -> bool:
        path = str(filepath)
        found = (exists(filepath, trainer) and not self._is_abandoned(path)) or self._is_lost(path)
        return bool(trainer.strategy.broadcast(found))

    def _write(self, saver: Any, write: Callable[..., None], *given: Any, **named: Any) -> None:
        path = str([*given, *named.values()][-1])
        score = saver.best_k_models.get(path)
        note = {
            "by": saver.state_key,
            "is_last": path == saver.last_model_path,
            "score": None if score is None else float(score),
        }
        self._note(path, **note, stamp=None)
        write(*given, **named)
        self._note(path, **note, stamp=_stamp(path))
        self._kept.add(path)

    def _remove(self, _: Any, remove: Callable[..., None], trainer: Any, filepath: str) -> None:
        remove(trainer, filepath)
        self._note(str(filepath), removed=True)
        self._kept.discard(str(filepath))

    def settle(self) -> None:
        """At the fit's end. It finds work only if redone steps went otherwise, as on a GPU."""
        for saver in self._savers:
            spare = [
                path
                for path, note in self._latest.items()
                if note.get("by") == saver.state_key and self._is_abandoned(path)
                if path not in _named_by(saver) and saver._fs.exists(path)
            ]
            for lost, path, score in self._trainer.strategy.broadcast(self._heirs(saver, spare)):
                _substitute(saver, lost, path, score)
            named = _named_by(saver)
            if saver.save_top_k != -1 and not any(map(self._is_lost, named)):
                for path in set(spare) - named:
                    saver._fs.rm(path)
                    self._note(path, removed=True)

    def _heirs(self, saver: Any, spare: list[str]) -> list[tuple[str, str, float | None]]:
        """A lost file gave way to a better or later one, which therefore stands for it."""
        lost = sorted(filter(self._is_lost, _named_by(saver) - {saver.last_model_path}))
        scores = {
            p: self._latest[p]["score"] for p in spare[::-1] if not self._latest[p]["is_last"]
        }
        ranked = sorted(scores, key=lambda path: scores[path] or 0, reverse=saver.mode == "max")
        return [(old, new, scores[new]) for old, new in zip(lost, ranked, strict=False)]


def _substitute(saver: Any, lost: str, path: str, score: float | None) -> None:
    best = saver.best_k_models
    if lost not in best:  # It monitors nothing.
        saver.best_model_path = path
        return
    best[path] = best.pop(lost).new_tensor(score)
    ranked = sorted(best, key=best.get, reverse=saver.mode == "max")
    saver.best_model_path, saver.best_model_score = ranked[0], best[ranked[0]]
    saver.kth_best_model_path, saver.kth_value = ranked[-1], best[ranked[-1]]
