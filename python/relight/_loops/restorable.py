"""Keeps a run restorable, and a restore true to the script. `Run` calls it at each stage."""

import json
import sys
from typing import TYPE_CHECKING, Any

from .._abi import process
from .._state.tracker import Tracker
from .._state.tree import dumps
from .._state.trial import ModelShapes, Trials

if TYPE_CHECKING:
    from .._frameworks.torch.training import Training

_TRIAL_SPACING = 4  # After 1, 4, 16... steps, since much state appears only with an update.


class Restorable:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._training: Training | None = None
        self._shapes = ModelShapes(())
        self._trials = Trials()
        self._shapes_checked = self._next_trial = -1
        self._steps = 0
        self._standby = False

    def _note_start(self) -> None:
        if "torch" in sys.modules:
            from .._frameworks.torch.training import Training

            self._training = Training(self._tracker.walks)

    def tracked(self) -> None:
        """What a standby does next, to warm up, is not how the script starts."""
        self._standby = process.is_standby()
        if self._standby:
            self._note_start()

    def begin(self) -> bool:
        """Begins the tracker, and returns whether a restore follows."""
        self._shapes = ModelShapes(self._tracker.walks())
        if not self._standby:
            self._note_start()
        if self._training is not None:
            self._training.listen()
        restoring = self._tracker.begin()  # A standby waits here, so the slow work comes before.
        if not restoring:
            self._trials.run(self._tracker.trainers_roots(), first=True)
            self._next_trial = 1
        return restoring

    def compare_settings(self, own_state: dict[str, Any], allows_changes: bool) -> None:
        if self._training is not None:
            saved = json.loads(own_state.get("training", "{}"))
            self._training.compare(saved, allows_changes, refuses=not self._standby)

    def before_restore(self) -> None:
        if self._training is not None:
            self._training.before_restore()

    def after_restore(self) -> None:
        if self._training is not None:
            self._training.after_restore()

    def before_step(self) -> None:
        if self._training is not None:
            self._training.at_boundary()
        if self._steps == self._next_trial:
            self._next_trial *= _TRIAL_SPACING
            # The copies lack the parameter groups that a restore would add first.
            if self._training is None or not self._training.regrouped():
                self._trials.run(self._tracker.trainers_roots(), first=False)
        self._steps += 1

    def check_snapshot(self) -> None:
        """Once the tracker has followed the state, for a snapshot that a run may resume from."""
        if self._training is not None:
            self._training.check_snapshot()
        if self._shapes_checked != self._tracker.entries.version:
            self._shapes.refuse_changes(self._tracker.followed.values())
            self._shapes_checked = self._tracker.entries.version

    def state(self) -> dict[str, str]:
        """Its share of Relight's own root."""
        record = self._training.record() if self._training is not None else None
        return {"training": dumps(record)} if record else {}

    def close(self) -> None:
        """Lets go of the trainer's objects."""
        if self._training is not None:
            self._training.close()
        self._training, self._trials = None, Trials()
