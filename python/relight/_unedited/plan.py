"""Opens the run of a training that is protected."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._abi import process
from .._launch import seeding
from .._loops.run import Run
from . import program
from .attributes import Attributes
from .files import Files
from .program import Program
from .run import LenientRun


class Plan:
    """Takes the place of a callback's own."""

    def __init__(
        self, digest: str, dir: str, place: str, resumes: bool, training: str, state: "State"
    ) -> None:
        self.dir, self._place, self.resumes = dir, place, resumes
        self._training, self._state = training, state
        self._options: dict[str, object] = {"unedited": digest}
        # Set before the run opens. After it, they are those of the run's first attempt.
        self.facts: dict[str, bool] = {}

    def preview(self) -> tuple[str, bool]:
        return self._place, self.resumes

    @contextlib.contextmanager
    def open(self) -> Iterator[Run]:
        def on_obstacle(error: Exception) -> None:
            program.go_unprotected(error, is_late=run.step > 0)

        # A launch that was not seeded then starts again.
        launched = program.seeds().of_the_run
        seeding.adopt(int(os.environ["_RELIGHT_SEED"]) ^ 1 if launched is None else launched)
        run = LenientRun(self.dir, self._options, self.resumes, on_obstacle, self._track)
        program.seeds().in_training = True
        try:
            with run:
                yield run
                run.finish()
                self.facts = vars(run.state).get("facts", self.facts)
        except BaseException:
            Program.has_failed = True
            raise
        finally:
            program.seeds().in_training = False

    def _track(self, run: Run) -> None:
        model, roots = self._state()
        is_strict = not run._handle.allows_changes()
        run.state.script = Attributes(roots, model, run._tracker.walks(), self._training, is_strict)
        contents = run._contents
        run.state.files = Files(run.state.script.files, lambda: contents.for_digest)
        run.state.facts = dict(self.facts)
        run.allow_non_finite("state/*")
        run.rank_local("state/*")
        if self.resumes and _has_diverged(Path(self._place)):
            run.allow_non_finite("*")
            if program.rank() == 0:
                process.say("the NaN or infinity comes back, so the script goes on with it")


def _has_diverged(dir: Path) -> bool:
    """Whether a restart has failed to get past a NaN. Without Relight the script would go on."""
    with contextlib.suppress(OSError, ValueError), open(dir / "journal.jsonl") as journal:
        for line in filter(re.compile('"failed"').search, journal):
            failed = json.loads(line).get("failed", {})
            if failed and failed["fault"]["kind"] == "non_finite" and failed["answer"] != "restart":
                return True
    return False


State = Callable[[], tuple[Any, Mapping[str, Any]]]
