"""What Python must remember to take an epoch up in its middle: the data's place, and the draws.

Which inner loop is under way, and which one a resume returns to, only the library decides.
"""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .. import _abi
from .._abi import process
from .._data.draws import Draws
from .._data.iterators import IteratorCheck
from .._data.sources import Pass, Reread, Source
from .._launch.supervise import has_called_supervise
from .._state import rng
from .._state.growth import Growth, Job
from .._state.rng import Generators
from .._state.tree import SCALARS, dumps

_VERSION = 2
_OF_THE_SAMPLES = ("number of samples", "checksum")
_MOST_OUTER = 8  # Every snapshot of the epoch carries them.


def _can_tell(what: str) -> bool:
    """A script that nothing seeds may make up other samples each time, and mean the same data."""
    if what == "checksum of the values":
        return has_called_supervise() and not process.is_a_restart()
    return what != "checksum of the samples" or not process.is_a_restart()


class Position:
    """Has one source for each inner loop that this process has entered."""

    def __init__(
        self, generators: Generators, values: dict[str, Any], allows_changes: Callable[[], bool]
    ) -> None:
        self._generators, self._values = generators, values
        self._allows_changes = allows_changes
        self.sources: dict[int, Source] = {}  # By the loop's number within its epoch.
        self._unclaimed: dict[int, Any] = {}  # Saved by sources that this process has yet to see.
        self._described: dict[int, dict[str, Any]] = {}  # The same.
        self._entered: dict[int, dict[str, Any]] = {}  # Each source's description as it began.
        self._steady: dict[int, bool] = {}  # Whether a loop has had the same samples in each epoch.
        self.checks_iterators = True
        self.may_draw_apart: Callable[[], bool] = lambda: True
        self._iterator_checks: dict[int, IteratorCheck] = {}
        self._draws = self._new_draws()
        self._other_loaders: Any = None
        self.version = _VERSION  # Of the code that began the run, which keeps its order.
        self._loop: int | None = None  # The latest of this epoch.
        self._loop_began: str | None = None  # The generators at that moment.
        self._outer: list[list[str]] = []  # What the code before each inner loop found.
        self.job: Job | None = None  # With several ranks.
        self._seeded: dict[str, Any] = {}  # The generators, before the restore.
        self._copied: dict[int, int] = {}  # Of those unclaimed: by how few ranks each was saved.

    def watch_loaders(self, at_close: list[Callable[[], object]]) -> None:
        if "torch" in sys.modules:
            from .._frameworks.torch.other_loaders import OtherLoaders

            self._other_loaders = OtherLoaders()
            at_close.append(self._other_loaders.close)

    def state(self) -> dict[str, Any]:
        sources = {loop: source.state() for loop, source in self.sources.items()}
        sources.update(self._unclaimed)
        data = {loop: self._describe(source) for loop, source in self.sources.items()}
        return {
            "version": self.version,
            "data": dict(sorted((data | self._described).items())),
            "steady": dict(sorted(self._steady.items())),
            "draws": self._draws.state(),
            "workers": self._other_loaders.state() if self._other_loaders else [],
            "other_draws": self._other_loaders.draws() if self._other_loaders else [],
            "loop": self._loop,
            "loop_began": self._loop_began,
            "outer": self._outer[: 0 if self._loop is None else self._loop + 1],
            "sources": {loop: sources[loop] for loop in sorted(sources) if sources[loop]},
            **({"copied": self._copied} if self._copied else {}),
        }

    def put(self, state: dict[str, Any]) -> None:
        self._loop, self._loop_began = state["loop"], state["loop_began"]
        self._outer, self.version = state["outer"], state.get("version", 0)
        self._draws = self._new_draws(state.get("draws"))
        if self._other_loaders:
            self._other_loaders.put(state.get("workers", []), state.get("other_draws", []))
        self._steady = {**state.get("steady", {}), **self._steady}
        data = state.get("data", {})
        self._described = {n: d for n, d in data.items() if n not in self.sources}
        self._unclaimed = {n: s for n, s in state["sources"].items() if n not in self.sources}
        self._copied = {n: r for n, r in state.get("copied", {}).items() if n in self._unclaimed}

    def note_seeds(self) -> None:
        if self.job:
            self._seeded = rng.states_of({**rng.of_process(), **self._generators})

    def set_new_ranks_apart(self, saved_ranks: int) -> None:
        """On every rank, after a restore. The data's own generators follow as each loop begins."""
        if not self.job or self.job.size <= saved_ranks:
            return
        growth = Growth(self.job, saved_ranks)

        def apart(captured: str) -> str:
            self._restore(captured)
            growth.set_apart({**rng.of_process(), **self._generators}, self._seeded)
            return self._capture()

        now = self._capture()
        self._loop_began = self._loop_began and apart(self._loop_began)
        self._outer = [[apart(captured), values] for captured, values in self._outer]
        apart(now)
        self._copied = dict.fromkeys(self._unclaimed, saved_ranks) | self._copied
        if growth.is_new and self._other_loaders:
            self._other_loaders.put(self._other_loaders.state(), [])

    def leave_sources(self) -> None:
        """Those of this epoch, once no inner loop is under way."""
        for loop, source in self.sources.items():
            if self._loop is not None and loop <= self._loop:
                source.leave()

    def end_epoch(self) -> None:
        self._loop, self._loop_began, self._outer = None, None, []
        self._draws = self._new_draws()

    def pass_outer_code(self, loop: int, replaying: bool) -> None:
        """Before the code that leads to an inner loop. Replayed, it draws and decides as it did."""
        if replaying and loop < len(self._outer):
            self._restore(self._outer[loop][0])
            self._values.update(json.loads(self._outer[loop][1]))
        elif not replaying and loop == len(self._outer) < _MOST_OUTER:
            scalars = {k: v for k, v in self._values.items() if type(v) in SCALARS}
            self._outer.append([self._capture(), dumps(scalars)])

    def enter(self, loop: int, source: Source, resumed: bool) -> None:
        if type(source) is Reread and self.version > 0 and self.checks_iterators:
            self._iterator_checks.setdefault(loop, IteratorCheck()).refuse_in(
                source.data, self._generators
            )
        if not resumed:
            self.leave_sources()
        if (earlier := self.sources.get(loop)) is not None:
            source.follow(earlier)
        now = self._describe(source)
        if (then := self._entered.get(loop) or self._described.pop(loop, None)) is not None:
            if loop in self._unclaimed:
                then = then | dict.fromkeys(source.absorbs(self._unclaimed[loop]))
            self._compare(loop, then, now, resumed, saved=earlier is None)
        self.sources[loop], self._entered[loop] = source, now
        if loop in self._unclaimed:
            self._adopt(loop, source, resumed)
        if not resumed:
            self._loop, self._loop_began = loop, self._capture()
            self._draws = self._new_draws()

    def start(self, source: Source, first: int) -> Iterator[Any]:
        shared = {**rng.on_host(), **self._generators}
        pass_ = Pass(self._draws, shared, self._refuse, self.version)
        if first == 0:
            return source.start(0, pass_)
        with self._as_the_loop_began(), process.no_hang_timeout():
            return source.start(first, pass_)

    def _describe(self, source: Source) -> dict[str, Any]:
        described = source.describe()
        if described.get("number of batches") is not None:
            return described
        # Unless the source knows better, the ranks may have divided the stream among them.
        return {"number of ranks": self.job.size if self.job else 1} | described

    def _adopt(self, loop: int, source: Source, under_way: bool) -> None:
        saved_ranks = self._copied.pop(loop, 0)
        seeded = rng.states_of(source.generators()) if saved_ranks else {}
        with self._as_the_loop_began():
            source.adopt(self._unclaimed.pop(loop), under_way)
        if saved_ranks and self.job:
            growth = Growth(self.job, saved_ranks)
            apart = growth.set_apart(source.generators(), seeded)
            if growth.is_new:
                source.forget_copied_draws(apart)

    def _new_draws(self, saved: dict[str, Any] | None = None) -> Draws:
        return Draws(self.may_draw_apart, saved)

    def _compare(
        self, loop: int, then: dict[str, Any], now: dict[str, Any], resumed: bool, saved: bool
    ) -> None:
        changed = [what for what in then if None not in (then[what], now.get(what))]
        changed = [what for what in changed if then[what] != now[what] and _can_tell(what)]
        if not resumed:  # An epoch may have data of its own.
            changed = [what for what in changed if what.startswith(_OF_THE_SAMPLES)]
            was_steady = self._steady.get(loop)
            self._steady[loop] = not changed and was_steady is not False
            if not (saved and was_steady) or process.is_a_restart():
                return
        if changed:
            what = changed[0]
            self._refuse(f"the {what} was {then[what]}, and now it is {now[what]}")

    def _refuse(self, difference: str) -> None:
        if self._allows_changes():
            process.say(f"going on with changed data: when the state was saved, {difference}")
            return
        raise _abi.mismatch(
            f"the data has changed: when the state was saved, {difference}. Use the original "
            f"data; or give {process.advice('allow-changes')} to go on, though this epoch may then "
            f"repeat or miss samples; or start over with {process.advice('fresh')}."
        )

    @contextlib.contextmanager
    def _as_the_loop_began(self) -> Iterator[None]:
        """A shuffle is drawn as it was then, and the steps go on from where they are now."""
        now = self._capture()
        self._restore(self._loop_began or now)
        yield
        self._restore(now)

    def _capture(self) -> str:
        return dumps([rng.capture(), rng.states_of(self._generators)])

    def _restore(self, text: str) -> None:
        everyones, tracked = json.loads(text)
        rng.restore(everyones)
        rng.set_states(self._generators, tracked)
