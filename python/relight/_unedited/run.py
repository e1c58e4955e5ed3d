"""A Run that an obstacle does not end, since the script would have gone on without Relight."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _abi
from .._loops.loop import Phase
from .._loops.run import Run


class LenientRun(Run):
    """After an obstacle its loops go on, and it tracks nothing.

    `on_obstacle` hears of the first, and may raise. `before_loop` may track more. If the run
    `resumes`, what keeps it from that is raised, or the saved work would be lost.
    """

    def __init__(
        self,
        dir: str,
        options: dict[str, object],
        resumes: bool,
        on_obstacle: Callable[[Exception], None],
        before_loop: Callable[[Run], None],
    ) -> None:
        self._resumes, self._on_obstacle, self._gave_up = resumes, on_obstacle, False
        super().__init__(dir, options=options)
        contents = self._contents
        self._before_loop, self._begin = before_loop, contents.begin
        vars(contents)["begin"] = self._begin_loop
        contents.position.may_draw_apart = functools.partial(self._attempt, self._draw_as_plain)
        for owner, name in (
            (contents, "begin"),
            (contents, "before_step"),
            (contents, "check_snapshot"),
            (contents.tracker, "follow"),
            (contents.position, "enter"),
        ):
            vars(owner)[name] = functools.partial(self._attempt, getattr(owner, name))

    def track(self, **tracked: Any) -> None:
        self._attempt(self._track, tracked)

    def _track(self, tracked: dict[str, Any]) -> None:
        if not self._gave_up:
            super().track(**tracked)

    def finish(self, *, mid_step: bool = False) -> None:
        self._attempt(super().finish, mid_step=mid_step)  # Its save may find the disk full.

    def _begin_loop(self) -> bool:
        if not self._gave_up:
            self._before_loop(self)
        restores = self._begin()
        if self._gave_up:
            self._library.relight_go_unprotected()  # The supervisor only now knows of this run.
        return restores

    def _draw_as_plain(self) -> bool:
        if not self._gave_up:
            raise _abi.Error(
                "the data keeps drawing from a generator that the steps draw from too, so a "
                "restart could not read it again. Give it a generator of its own."
            )
        return False

    def _attempt(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if not self._gave_up:
            try:
                return function(*arguments, **named)
            except Exception as error:
                self._library.relight_probe(type(error).__name__.encode())  # It may be a fault.
                is_mismatch = getattr(error, "exit_code", None) == _abi.BAD_CHECKPOINT
                is_before_restore = self._resumes and not self.resumed
                if is_mismatch or is_before_restore or self._loop.phase is Phase.RESTORING:
                    raise
                if not self._gave_up:
                    self._on_obstacle(error)
                    self._gave_up = True
                    self._contents.let_go()
        return function(*arguments, **named)
