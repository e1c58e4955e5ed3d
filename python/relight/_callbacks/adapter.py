"""What the callbacks for Lightning and Hugging Face share.

Neither framework can resume in mid-epoch with the same bits, and neither has a hook from which to
do so. Each callback therefore steers its trainer's loop by `Run.epochs` and `Run.batches`.
"""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from .. import _abi
from .._abi.process import advice, preview
from .._loops.run import Run

# Run.epochs is given more than any trainer will do, since the trainer says when it is done. A
# finished run continues when that number has grown, so the trainer's own limits are added to it.
ENDLESS = 2**40


class Plan(NamedTuple):
    """The arguments of a Run that is opened once the trainer is ready."""

    dir: str
    options: Mapping[str, object] | None
    fingerprint: str
    tracked: dict[str, Any]

    def preview(self) -> tuple[str, bool]:
        """The directory that the next run will have, and whether it begins from saved state."""
        dir, _, resumes = preview(_abi.RunOptions(self.dir, self.options))
        return dir, resumes

    @contextlib.contextmanager
    def open(self) -> Iterator[Run]:
        with Run(
            self.dir, options=self.options, fingerprint=self.fingerprint, **self.tracked
        ) as run:
            yield run
            run.finish()  # The framework's own loop has ended, and no error was caught around it.


class Planned:
    """Gives a callback the arguments of Run."""

    def __init__(
        self,
        dir: str | os.PathLike[str],
        /,
        *,
        options: Mapping[str, object] | None = None,
        fingerprint: str = "",
        **tracked: Any,
    ) -> None:
        self._plan = Plan(os.path.abspath(dir), options, fingerprint, tracked)


def refuse_lower_limits(
    saved: Mapping[str, float] | None, limits: Mapping[str, float], done: Mapping[str, float]
) -> None:
    """A trainer may overshoot its limit a little, so only a limit that was lowered counts."""
    for name, limit in limits.items():
        if saved is not None and limit < min(saved.get(name, math.inf), done[name]):
            raise _abi.mismatch(
                f"{name} is {limit:g}, but the saved state has reached {done[name]:g}. Go back with "
                f"{advice('resume-step', 'STEP')}, or start over with {advice('fresh')}."
            )


def report(run: Run, metrics: Mapping[str, Any]) -> None:
    for name, value in metrics.items():
        if isinstance(value, int | float) or (torch.is_tensor(value) and value.numel() == 1):
            run.metric(name, float(value))
