"""A run's one loop. The library says which step comes next, and this keeps Python in step with it."""

import ctypes
import enum
import operator
from collections.abc import Callable, Iterator
from typing import Any

from .._abi import Error
from .._data.sources import UNKNOWN, Source, length_of
from .._state.growth import Job
from . import counters
from .audit import Audit
from .batches import source_of
from .contents import Contents
from .handle import Handle

_END = object()


class Phase(enum.Enum):
    SETUP = enum.auto()  # State may still be tracked.
    RESTORING = enum.auto()  # The library's next use of tracked memory is to write it.
    TRAINING = enum.auto()
    FINISHED = enum.auto()


def _count(total: int, what: str) -> int:
    if (total := operator.index(total)) < 1:
        raise Error(f"a run needs at least one {what}, not {total}")
    return min(total, UNKNOWN)


class Loop:
    """Passes through each `Phase` in order. For the training thread alone.

    A resume in mid-epoch goes back to RESTORING as it re-enters its inner loop, and a loop of the
    trainer's own may go on from FINISHED. After a restore that fails, it stays RESTORING.
    """

    def __init__(self, handle: Handle, contents: Contents, job: Job | None) -> None:
        self.phase, self.resumed = Phase.SETUP, False
        self.on_restore: list[Callable[[int], object]] = []
        self.on_skip: list[Callable[[int], object]] = []
        self._handle, self._library, self._contents = handle, handle.library, contents
        self._tracker, self._position = contents.tracker, contents.position
        contents.before_update = self.before_update
        self._position.job = job
        self.audit = Audit(handle, contents, self.call)
        self._method = ""  # Of Run, which began it.
        self._inner: tuple[int, Source] | None = None  # This epoch's latest, and its number.
        self._index, self._more = ctypes.c_int64(), ctypes.c_int()
        self._out = (ctypes.addressof(self._index), ctypes.addressof(self._more))
        handle.add_hook(self._library.relight_on_refresh, self._refresh)
        handle.add_hook(self._library.relight_on_restore, self._restored)
        handle.add_hook(self._library.relight_on_skip, self._skipped)

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        """Any function of the library that may look at tracked state."""
        self._after_call(function(self._handle.pointer, *arguments))

    def _after_call(self, code: int) -> None:
        """For each step it is called directly, since `call` would add a third to a step's cost."""
        if code:
            self._handle.fail(code)
        if self._tracker.donations.watched:
            self._tracker.donations.settle(self._handle.step)
        if self._tracker.followed and self.phase is not Phase.RESTORING:
            if self._library.relight_still_reads(self._handle.pointer):
                self._tracker.hold_memory()
            else:
                self._tracker.release()

    def before_update(self) -> None:
        if self.phase is Phase.TRAINING and self._handle.pointer:
            self.call(self._library.relight_before_update)

    def require_setup(self, method: str) -> None:
        if self.phase is not Phase.SETUP or not self._handle.pointer:
            raise Error(f"run.{method} must come before the loop, of which a run has one")

    @property
    def finished(self) -> bool:
        return self.phase is Phase.FINISHED

    @property
    def replaying(self) -> bool:
        """Whether the run has resumed in mid-epoch, and is not yet back in its inner loop."""
        return bool(self._library.relight_loop_to_reenter(self._handle.pointer) >= 0)

    def steps(self, total: int | None) -> Iterator[int]:
        self._begin("steps", self._library.relight_restore, total)
        counters.move_bars(self._index.value, total)
        step_done, run, (index, more) = (
            self._library.relight_step_done,
            self._handle.pointer,
            self._out,
        )
        audit, is_enumerated = self.audit, True
        while self._more.value:
            if audit.is_on:
                audit.begin(may_span=True)
            self._begin_step()
            yield self._index.value
            while audit.is_on and (steps := self._goes_back()):
                is_enumerated = counters.take_back(steps, is_enumerated)
                yield self._handle.step
            if self.phase is Phase.FINISHED:
                return
            self._after_call(step_done(run, index, more))
        # With no total, only this can refuse a finished run to a changed program.
        self.finish(mid_step=False)

    def epochs(self, total: int | None) -> Iterator[int]:
        limit = UNKNOWN if total is None else _count(total, "epoch")
        self._begin("epochs", self._library.relight_next_epoch, limit)
        counters.move_bars(self._index.value, total)
        while self._more.value:
            self._position.pass_outer_code(0, self.replaying)
            self._inner = None
            is_audited = not self.audit.by_callback and self.audit.begin()
            self._contents.before_step()
            yield (epoch := self._index.value)
            while self._inner is None and not self.audit.by_callback and self._goes_back():
                counters.take_back(1, is_audited)
                yield epoch
            if self.phase is Phase.FINISHED:
                return
            self._abandon_batches()
            self._position.leave_sources()
            self._position.end_epoch()
            self.call(self._library.relight_next_epoch, limit, *self._out)
        self.phase = Phase.FINISHED

    def batches(self, data: Any) -> Iterator[Any]:
        if self._method != "epochs" or self.finished:
            raise Error("run.batches must be used within a loop over run.epochs")
        source = source_of(data)
        self._abandon_batches()
        number = self._library.relight_inner_loops(self._handle.pointer)
        inner = self._inner = (number, source)
        try:
            yield from self._batches(inner)
        finally:
            if self._inner is inner and not self.finished and self._handle.pointer:
                self._position.pass_outer_code(number + 1, self.replaying)

    def restore(self, total: int | None) -> int:
        self._begin("restore", self._library.relight_restore, total)
        return self._own_next_step()

    def step_done(self) -> int:
        if self.audit.is_on and self._goes_back():
            return self._handle.step
        self.call(self._library.relight_step_done, *self._out)
        return self._own_next_step()

    def finish(self, mid_step: bool) -> None:
        self._end(self._library.relight_finish, mid_step)

    def leave(self) -> None:
        """If it is still open, it was left by a `break` or by an error that was caught."""
        if self.phase is not Phase.SETUP:
            self._abandon_batches()
            self._end(self._library.relight_leave_loop, mid_step=self._method != "restore")

    def leave_batches(self) -> None:
        """For callers that are there at the moment of the `break`."""
        self._position.leave_sources()
        self.call(self._library.relight_leave_batches)

    def _abandon_batches(self) -> None:
        """A `break` shows only after the code behind it has run: too late for a boundary."""
        self._library.relight_abandon_batches(self._handle.pointer)

    def _begin(self, method: str, start: Callable[..., int], total: int | None) -> None:
        self.require_setup(method)
        total = 0 if total is None else _count(total, "step")
        self.phase, self._method = Phase.TRAINING, method
        self._position.watch_loaders(self._tracker.context.at_close)
        if self._position.job:
            from .._frameworks.torch.ddp import Replicas

            self._tracker.context.replicas = Replicas(self._tracker.walks())
        if self._contents.begin():
            self.phase = Phase.RESTORING
        self._contents.compare_with_saved()
        if self.phase is Phase.RESTORING:
            self._position.note_seeds()
            self._contents.prepare_restore()
        else:
            self._tracker.watch_donations()
        self.call(start, total, *self._out)
        self.audit.start()

    def _goes_back(self) -> int:
        """After a step. Gives the number of steps that an audit has undone."""
        done = self._handle.step + 1
        goes_back = self.phase is Phase.TRAINING and self.audit.goes_back()
        return done - self._handle.step if goes_back else 0

    def _begin_step(self) -> None:
        self._tracker.context.ticks += 1
        self._contents.before_step()

    def _own_next_step(self) -> int:
        self.audit.begin(may_span=True)
        self._begin_step()
        self.phase = Phase.TRAINING if self._more.value else Phase.FINISHED
        return self._index.value

    def _end(self, end: Callable[..., int], mid_step: bool) -> None:
        self._position.end_epoch()
        if self.phase is Phase.TRAINING:
            self.phase = Phase.FINISHED
        self.call(end, mid_step)

    def _batches(self, inner: tuple[int, Source]) -> Iterator[Any]:
        (number, source), next_batch = inner, self._library.relight_next_batch
        is_new = number not in self._position.sources
        if number == self._library.relight_loop_to_reenter(self._handle.pointer):
            self.phase = Phase.RESTORING
            self._contents.prepare_restore()
        else:  # In a replay, it was over before the saved state.
            self._position.enter(number, source, resumed=self.replaying)
        self.call(next_batch, source.total, *self._out)
        if not self._more.value:
            return

        at, run, (index, more) = self._index.value, self._handle.pointer, self._out
        batches = self._position.start(source, at)
        done = at + source.ahead + source.shortfall
        counters.move_bars(done, length_of(source.data))
        if is_new:  # The search costs milliseconds, and a later epoch begins at 0.
            counters.move_enumerations(done)
        audits, is_enumerated = self.audit.is_on and not self.audit.by_callback, True
        while self._more.value:
            while at <= self._index.value:  # More than once after a skipped step.
                batch, at = next(batches, _END), at + 1
            if batch is _END:
                self.call(next_batch, -1, *self._out)
                return
            kept = self.audit.copy_of(batch) if audits and self.audit.begin() else None
            self._begin_step()
            yield batch
            del batch
            while audits and self._inner is inner and self._goes_back():
                is_enumerated = counters.take_back(1, is_enumerated)
                yield self.audit.copy_of(kept)
            if self._inner is not inner or self.phase is Phase.FINISHED:
                return
            self._after_call(next_batch(run, source.total, index, more))

    def _refresh(self, step: int) -> None:
        if self.phase is not Phase.RESTORING and not self.audit.is_going_back:
            self._tracker.follow()
            if self.phase is Phase.TRAINING and not self._contents.for_digest:
                self._contents.check_snapshot()

    def _restored(self, step: int) -> None:
        if self.audit.is_going_back:
            self._contents.finish_going_back()
            for hook in self.on_restore:
                hook(step)
            return
        self.phase, self.resumed = Phase.TRAINING, True
        self._contents.finish_restore()
        self._position.set_new_ranks_apart(self._handle.saved_ranks())
        if self._inner is not None:  # It is re-entered. This must precede the next snapshot.
            self._position.enter(*self._inner, resumed=True)
        for hook in self.on_restore:
            hook(step)
        if step == 0:
            self._tracker.watch_donations()

    def _skipped(self, step: int) -> None:
        for hook in self.on_skip:
            hook(step)
