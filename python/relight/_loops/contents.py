"""All that a run saves: the trainer's keywords, run.state, and a root of Relight's own."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._abi import process
from .._launch import seeding
from .._state import rng
from .._state.entries import Entries
from .._state.tracker import INTERNAL, Tracker
from .._state.tree import SCALARS, child, dumps, refuse_unstorable
from .._state.trial import ModelShapes, Trials
from .handle import Handle
from .position import Position

if TYPE_CHECKING:
    from .._frameworks.torch.training import Training

_TRIAL_SPACING = 4  # After 1, 4, 16... steps, since much state appears only with an update.


class State:
    """The names that a loop rebinds. A restore replaces their values."""

    def __setattr__(self, name: str, value: Any) -> None:
        values = self.__dict__
        # A whole tree is not walked in every step; a snapshot refuses what this lets through.
        if type(value) not in SCALARS and type(value) is not type(values.get(name)):
            refuse_unstorable(value, child("state", name))
        values[name] = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __repr__(self) -> str:
        return f"State({', '.join(self.__dict__)})"


class Contents:
    """Refuses early what a restore could not bring back, and keeps a restore true to the script.

    The loop calls it at each stage, on the training thread.
    """

    def __init__(self, handle: Handle) -> None:
        self.tracker = Tracker(Entries(handle.pointer))
        self.state = State()
        self.position = Position(self.tracker.generators, vars(self.state), handle.allows_changes)
        self.for_digest = False  # The library's next look is for a digest, and not for a snapshot.
        self.before_update: Callable[[], None] = lambda: None  # The loop puts its own here.
        self._handle = handle
        self._training: Training | None = None
        self._shapes, self._trials = ModelShapes(()), Trials()
        self._steps, self._next_trial, self._shapes_checked = 0, -1, -1
        self._standby = False
        self._saved: dict[str, Any] | None = None  # Relight's own root, if it will be restored.

    def add_own_roots(self) -> None:
        values = vars(self.state)
        self.tracker.add("state", lambda: values, values.update)
        self.tracker.add(INTERNAL, self._own_state, self._put_own_state)

    def after_tracking(self) -> None:
        """What a standby does next, to warm up, is not how the script starts."""
        self._standby = process.is_standby()
        if self._standby:
            self._note_start()

    def _note_start(self) -> None:
        if "torch" in sys.modules:
            from .._frameworks.torch.training import Training

            self._training = Training(self.tracker.walks)

    def begin(self) -> bool:
        """As the loop begins. Returns whether a restore follows."""
        self._shapes = ModelShapes(self.tracker.walks())
        if not self._standby:
            self._note_start()
        if self._training:
            from .._frameworks.torch.gpu import trim_cache

            self._training.listen(self.before_update)
            self._handle.add_hook(self._handle.library.relight_on_trim_cache, trim_cache)
        restores = self.tracker.begin()  # A standby waits here, so the slow work comes before.
        if not restores:
            self._trials.run(self.tracker.trainers_roots(), first=True)
            self._next_trial = 1
        return restores

    def compare_with_saved(self) -> None:
        own = self.tracker.saved.get(INTERNAL)
        self._saved = own.tree["dict"] if own else None
        # First, since the settings of a random search follow from the seed.
        seeding.settle(self._handle.pointer, self._saved)
        if self._saved and self._training:
            saved = json.loads(self._saved.get("training", "{}"))
            self._training.compare(saved, self._handle.allows_changes(), refuses=not self._standby)

    def prepare_restore(self) -> None:
        if self._training:
            self._training.before_restore()
        saved = self._saved or {}
        self.tracker.donations.load(saved.get("donated", "[]"))
        self.tracker.prepare_restore(json.loads(saved.get("ties", "{}")))

    def finish_restore(self) -> None:
        self.tracker.finish_restore()
        if self._training:
            self._training.after_restore()

    def prepare_going_back(self, has_changed: Callable[[str], bool]) -> None:
        """For an audit. A root that the step has left alone, such as a loader, is not loaded."""
        self.tracker.read_saved([n for n in self.tracker.roots if n == INTERNAL or has_changed(n)])
        if saved := self.tracker.saved.get("state"):
            for name in vars(self.state).keys() - saved.tree["dict"].keys():
                delattr(self.state, name)
        self._saved = self.tracker.saved.pop(INTERNAL).tree["dict"]
        self.tracker.prepare_restore(json.loads(self._saved["ties"]))

    def finish_going_back(self) -> None:
        """The place in the data stays, since the step gets the same batch again."""
        assert self._saved is not None
        self.tracker.finish_restore()
        rng.restore(json.loads(self._saved["generators"]))
        self.tracker.context.ticks += 1

    def parameter_groups(self) -> str:
        return dumps(self._training.regrouped()) if self._training else ""

    @contextlib.contextmanager
    def digesting(self) -> Iterator[None]:
        self.for_digest = True
        try:
            yield
        finally:
            self.for_digest = False

    def before_step(self) -> None:
        if self._training:
            self._training.at_boundary()
        if self._steps == self._next_trial:
            self._next_trial *= _TRIAL_SPACING
            # The copies lack the parameter groups that a restore would add first.
            if not (self._training and self._training.regrouped()):
                self._trials.run(self.tracker.trainers_roots(), first=False)
        self._steps += 1

    def check_snapshot(self) -> None:
        """Once the tracker has followed the state, for a snapshot that a run may resume from."""
        if self._training:
            self._training.check_snapshot()
        if self._shapes_checked != self.tracker.entries.version:
            self._shapes.refuse_changes(self.tracker.followed.values())
            self._shapes_checked = self.tracker.entries.version

    def let_go(self) -> None:
        """From now on every root is empty, and nothing is refused. The loop goes on."""
        for root in self.tracker.roots.values():
            root.get = dict
        self.tracker.forget()
        self.tracker.follow()
        if self._training:
            self._training.close()
        self._training, self._shapes = None, ModelShapes(())
        self.position.checks_iterators = False

    def close(self) -> None:
        """Lets go of the trainer's objects."""
        self.tracker.close()
        if self._training:
            self._training.close()
        self._training, self._trials = None, Trials()

    def _own_state(self) -> dict[str, Any]:
        self.tracker.donations.settle(self._handle.step)
        for_digest = self.for_digest
        state = {
            "ties": self.tracker.ties(),
            "donated": self.tracker.donations.text,
            # A digest leaves out the seed as such, and a place in the data, which has several forms.
            "seed": None if for_digest else seeding.to_save(),
            "generators": dumps(seeding.generators_for_digest() if for_digest else rng.capture()),
            "position": None if for_digest else self.position.state(),
        }
        if self._training and (record := self._training.record()):
            state["training"] = dumps(record)
        return state

    def _put_own_state(self, state: dict[str, Any]) -> None:
        self.position.put(state["position"])
        rng.restore(json.loads(state["generators"]))
