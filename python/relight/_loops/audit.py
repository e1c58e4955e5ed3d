"""Python's share of --audit: it marks a step's work, and puts the trainer's objects back."""

import contextlib
import copy
import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from .contents import Contents
from .handle import Handle

T = TypeVar("T")


class Audit:
    """Does nothing unless `is_on`. For the training thread alone."""

    def __init__(self, handle: Handle, contents: Contents, call: Callable[..., None]) -> None:
        self.is_on = False
        self.is_going_back = False  # The library's next use of tracked memory is to write it.
        self.by_callback = False  # Only a part of the step is repeated, and not by the loop.
        self.ignored_roots: list[str] = []  # They are put back, but not compared.
        self._handle, self._library = handle, handle.library
        self._contents, self._call = contents, call
        self._answer = ctypes.c_int()
        self._groups = ""  # Of the optimizers, when the state was copied.

    def start(self) -> None:
        """After the restore."""
        self.is_on = bool(self._library.relight_audits(self._handle.pointer))
        for root in self.ignored_roots:
            for prefix in (f"{root}/", f"{root}.json"):
                self._call(self._library.relight_audit_ignore, prefix.encode())

    def begin(self, may_span: bool = False) -> bool:
        """Once the step has its data. Says whether the step is going to be repeated."""
        if not self.is_on:
            return False
        self._call(self._library.relight_audit_begin, may_span, self._answer)
        if self._answer.value:
            self._groups = self._contents.parameter_groups()
        return bool(self._answer.value)

    def copy_of(self, batch: T) -> T:
        """A step may change its batch in place. What is tracked is put back, and not copied."""
        tracked: dict[int, Any] = {}
        left = [root.get() for root in self._contents.tracker.trainers_roots()]
        while left:
            if id(value := left.pop()) not in tracked:
                tracked[id(value)] = value
                if isinstance(value, dict | list | tuple):
                    left += value.values() if isinstance(value, dict) else value
        with contextlib.suppress(Exception):  # What cannot be copied is most likely not changed.
            return copy.deepcopy(batch, tracked)
        return batch

    def report_loss(self, loss: float) -> None:
        self._call(self._library.relight_audit_loss, loss)

    def goes_back(self) -> bool:
        """After the step's work. If true, all is again as it was before the step now under way."""
        if not self.is_on:
            return False
        with self._contents.digesting():
            self._call(self._library.relight_audit_end, self._answer)
        # A group that was added cannot be taken away again.
        if not self._answer.value or self._groups != self._contents.parameter_groups():
            return False
        self.is_going_back = True
        try:
            self._contents.prepare_going_back(self._has_changed)
            self._call(self._library.relight_audit_go_back)
        finally:
            self.is_going_back = False
        return True

    def _has_changed(self, root: str) -> bool:
        return bool(self._library.relight_audit_changed(self._handle.pointer, root.encode()))
