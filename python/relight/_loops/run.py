"""Run: the tracked state and the loop."""

import atexit
import ctypes
import json
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .. import _abi
from .._abi import process
from .._data import sources
from .._launch import imports, seeding
from .._notebook.cells import cells_run, end_the_program_with_the_cell
from .._notebook.colab import warn_unless_mirrored
from .._state import handlers, rng
from .._state.entries import Entries
from .._state.protocol import Kind
from .._state.root import Root
from .._state.tracker import INTERNAL, Tracker, refuse_if_stale
from .._state.tree import SCALARS, child, dumps, refuse_unstorable
from . import counters, program, stop
from .batches import source_of
from .position import Position
from .restorable import Restorable

if TYPE_CHECKING:
    from .._frameworks.torch.ranks import Ranks

T = TypeVar("T")
Hook = TypeVar("Hook", bound=Callable[[int], object])
_END = object()
_open_runs: list["Run"] = []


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


def _count(total: int, what: str) -> int:
    if (total := operator.index(total)) < 1:
        raise _abi.Error(f"a run needs at least one {what}, not {total}")
    return min(total, sources.UNKNOWN)


def _join_ranks() -> "Ranks | None":
    dist = sys.modules.get("torch.distributed")
    if not (dist and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return None
    from .._frameworks.torch.ranks import Ranks

    return Ranks()


def _open(
    dir: bytes, fingerprint: str, options: Mapping[str, object], ranks: "Ranks | None"
) -> ctypes.c_void_p:
    settings = [
        os.fsencode(f"{name}={int(value) if isinstance(value, bool) else value}")
        for name, value in options.items()
        if value is not None
    ]
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    stream = cuda.current_stream().cuda_stream if cuda and cuda.is_initialized() else 0
    if not stream and "jax" in sys.modules:
        from .._frameworks.jax.streams import training_stream

        stream = training_stream()
    given = _abi.RunOptions(ctypes.sizeof(_abi.RunOptions), dir, stream, 0, fingerprint.encode())
    given.settings = (ctypes.c_char_p * len(settings))(*settings)
    given.setting_count = len(settings)
    text, arguments = program.identify()
    given.program, given.argument_count = text.encode(), len(arguments)
    given.arguments = (ctypes.c_char_p * len(arguments))(*map(os.fsencode, arguments))
    if ranks is not None:
        given.minimum, given.rank, given.ranks = ranks.minimum, ranks.rank, ranks.size
    handle = ctypes.c_void_p()
    _abi.check(_abi.library().relight_run_open(given, handle))
    _abi.library().relight_return_stop(handle)
    imports.note_modules()
    return handle


class Run:
    """A training run in the directory `dir`. Use it in a `with` statement.

    Each further keyword names state to keep: whatever has a state_dict, an array, a generator, or
    a list or dict of these. `options` takes the names in `relight run --help`. State that was
    saved under another `fingerprint` is refused.

    Once torch.distributed is initialized, all its ranks open the run together, unless
    `distributed` is False.
    """

    def __init__(
        self,
        dir: str | os.PathLike[str],
        /,
        *,
        options: Mapping[str, object] | None = None,
        fingerprint: str = "",
        distributed: bool = True,
        **tracked: Any,
    ) -> None:
        process.prepare()
        self._library = _abi.library()
        self._pid, self._cell, self._dir = os.getpid(), cells_run(), os.path.realpath(dir)
        for earlier in _open_runs.copy():
            earlier._make_way_for(self)
        end_the_program_with_the_cell()
        self._ranks = _join_ranks() if distributed else None
        self._handle = _open(os.fsencode(dir), fingerprint, options or {}, self._ranks)
        warn_unless_mirrored(os.fspath(dir), options or {})
        self._tracker = Tracker(Entries(self._handle))
        self._context = self._tracker.context
        self._restorable = Restorable(self._tracker)
        self._digesting = False
        self._state = State()
        self._position = Position(
            self._tracker.generators, self._state.__dict__, lambda: self._allows_changes
        )
        self._index, self._more = ctypes.c_int64(), ctypes.c_int()
        self._out = (ctypes.addressof(self._index), ctypes.addressof(self._more))
        self._on_restore: list[Callable[[int], object]] = []
        self._on_skip: list[Callable[[int], object]] = []
        self._failure: BaseException | None = None
        self._loop: str | None = None
        self._inner_loops = 0  # Begun in this epoch.
        self._restoring = False  # The library's next use of tracked memory is to write it.
        self._replaying = False  # Resumed in mid-epoch, and not yet back in the inner loop.
        self._overlaps = False
        self._reentering: sources.Source | None = None  # The loop that the second restore is for.
        self._finished = self._resumed = False
        self._last_step = 0
        atexit.register(self._close_at_exit)
        _open_runs.append(self)
        try:
            self._hooks = [
                self._hook(self._library.relight_on_refresh, self._refresh),
                self._hook(self._library.relight_on_restore, self._restored),
                self._hook(self._library.relight_on_skip, self._skipped),
            ]
            values = self._state.__dict__
            self._add(Root("state", self._context, lambda: values, values.update))
            self._add(Root(INTERNAL, self._context, self._own_state, self._put_own_state))
            self.track(**tracked)
        except BaseException:
            self._release()
            raise

    def __enter__(self) -> "Run":  # noqa: PYI034
        return self

    def __exit__(
        self,
        cls: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            if error is not None:
                process.probe(error)
                if self._ranks is not None and isinstance(error, Exception):
                    self._ranks.show(error)
            else:
                self._leave_loop()
        finally:
            self._release()

    def close(self) -> None:
        """Does what the end of a `with` statement does."""
        try:
            if sys.exc_info()[1] is None:
                self._leave_loop()
        finally:
            self._release()

    def _close_at_exit(self) -> None:
        if hasattr(sys, "last_value"):  # The program has ended with an exception.
            self._release()
        try:
            self.close()
        except stop.Stopped:
            return  # The library sees to the exit code.
        except _abi.Error as error:  # Raised here, it would leave the exit code at 0.
            process.say(str(error))
            process.flush()
            os._exit(error.exit_code)

    def _make_way_for(self, new: "Run") -> None:
        """A Run that is not in a `with` statement stays open after an error, and would bar `new`."""
        is_retried = new._dir == self._dir and self._loop is not None
        if new._pid == self._pid and (new._cell != self._cell or is_retried):
            self._release()

    def _leave_loop(self) -> None:
        """If it is still open, it was left by a `break` or by an error that was caught."""
        if self._loop is not None and self._handle and os.getpid() == self._pid:
            self._forget_batches()
            self._end(self._library.relight_leave_loop, mid_step=self._loop != "own")

    def _release(self) -> None:
        if self._handle:
            _open_runs.remove(self)
            atexit.unregister(self._close_at_exit)
            self._last_step = self.step
            process.flush()
            self._library.relight_run_close(self._handle)
            self._handle.value = None
            for undo in self._context.at_close:
                undo()
            self._restorable.close()
            self._context.caches.clear()
            self._context.replicas = None
            if self._ranks is not None:
                self._ranks.close()
            self._tracker.roots.clear()
            self._tracker.donations.watched.clear()
            self._tracker.release()

    # Tracked state

    @property
    def state(self) -> State:
        """Holds, as attributes, the names that the loop rebinds."""
        return self._state

    def track(self, **tracked: Any) -> None:
        """Adds state as the constructor's keywords do, before the loop."""
        self._before_loop("track")
        for name, value in tracked.items():
            if name in self._tracker.roots or not name.isidentifier():
                raise _abi.Error(f"'{name}' is taken or is no identifier. Choose another name.")
            refuse_unstorable(value, name)
            refuse_if_stale(name, value)
            self._add(Root(name, self._context, lambda value=value: value))  # type: ignore[misc]
        self._restorable.tracked()

    def freeze(self, arrays: Iterable[Any]) -> None:
        """Says that these tracked arrays never change, so that they are saved only once."""
        self._before_loop("freeze")
        for array in arrays:
            if not isinstance(kind := handlers.handler(type(array)), Kind):
                raise _abi.Error(f"run.freeze takes arrays, not a {type(array).__name__}")
            self._tracker.flags.frozen[kind.expose(array).address] = array
        self._tracker.forget()

    def allow_non_finite(self, *patterns: str) -> None:
        """Says that NaN and infinity are no fault in the arrays with such names, as "ema/*"."""
        self._tracker.flags.non_finite += patterns
        self._tracker.forget()

    def replicated(self, *patterns: str) -> None:
        """Says that the arrays with such names are the same on every rank, and written once."""
        self._share(patterns, _abi.REPLICATED)

    def rank_local(self, *patterns: str) -> None:
        """Says that the arrays with such names are this rank's own, but another's would do."""
        self._share(patterns, _abi.RANK_LOCAL)

    def add_stream(self, stream: Any) -> None:
        """Names another CUDA stream that writes tracked state: a stream object or its handle."""
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        self._tracker.entries.add_stream(operator.index(handle))

    def on_restore(self, hook: Hook) -> Hook:
        """Has `hook` called with the step after each restore, to rebuild what derives from it."""
        self._on_restore.append(hook)
        return hook

    def on_skip(self, hook: Hook) -> Hook:
        """Has `hook` called in place of a step that --skip-budget leaves out."""
        self._on_skip.append(hook)
        return hook

    def digest(self) -> str:
        """A checksum over all tracked state, to compare runs. Waits for the GPU."""
        digest = ctypes.c_uint64()
        self._digesting = True
        try:
            self._check(self._library.relight_digest(self._handle, digest))
        finally:
            self._digesting = False
        return f"{digest.value:016x}"

    # Loops

    @property
    def step(self) -> int:
        """The step under way, which is also the number of steps done."""
        return int(self._library.relight_step(self._handle)) if self._handle else self._last_step

    @property
    def resumed(self) -> bool:
        """Whether the loop began from saved state."""
        return self._resumed

    @property
    def finished(self) -> bool:
        """Whether the loop has nothing left to do."""
        return self._finished

    def steps(self, total: int | None = None) -> Iterator[int]:
        """Restores, and yields the steps that are left. Without a total it goes on to a `break`."""
        self._begin("steps", self._library.relight_restore, total)
        step_done, handle, (index, more) = self._library.relight_step_done, self._handle, self._out
        counters.move_bars(self._index.value, total)
        while self._more.value:
            self._begin_step()
            yield self._index.value
            if self._finished:
                return
            self._check(step_done(handle, index, more))
        self.finish()  # With no total, only this can refuse a finished run to a changed program.

    def epochs(self, total: int | None = None) -> Iterator[int]:
        """Restores, and yields the epochs that are left. Without `batches`, each is a step."""
        next_epoch, position = self._library.relight_next_epoch, self._position
        limit = sources.UNKNOWN if total is None else _count(total, "epoch")
        self._begin("epochs", next_epoch, limit)
        counters.move_bars(self._index.value, total)
        self._replaying = bool(self._more.value) and position.loop is not None
        while self._more.value:
            position.pass_outer_code(0, self._replaying)
            self._inner_loops = 0
            self._restorable.before_step()
            yield self._index.value
            if self._finished:
                return
            self._forget_batches()
            position.end_epoch()
            self._check(next_epoch(self._handle, limit, *self._out))
        self._finished = True

    @overload
    def batches(self, data: int) -> Iterator[int]: ...
    @overload
    def batches(self, data: Iterable[T]) -> Iterator[T]: ...
    def batches(self, data: int | Iterable[Any]) -> Iterator[Any]:
        """Within `epochs`, yields the rest of a loader, an iterable or a count, as steps."""
        if self._loop != "epochs" or self._finished:
            raise _abi.Error("run.batches must be used within a loop over run.epochs")
        source = source_of(data)
        self._forget_batches()
        loop, self._inner_loops = self._inner_loops, self._inner_loops + 1
        try:
            yield from self._batches(source, loop)
        finally:
            if self._inner_loops == loop + 1 and not self._finished and self._handle:
                self._position.pass_outer_code(loop + 1, self._replaying)

    def restore(self, total: int | None = None) -> int:
        """For a loop of your own: restores, and gives the step to do first."""
        self._begin("own", self._library.relight_restore, total)
        return self._arrived()

    def step_done(self) -> int:
        """Ends a step of your own loop and gives the next. At the total it finishes the run."""
        self._check(self._library.relight_step_done(self._handle, *self._out))
        return self._arrived()

    def finish(self, *, mid_step: bool = False) -> None:
        """Ends the run here and saves its final state. With `mid_step`, this step counts."""
        self._end(self._library.relight_finish, mid_step)

    # Within a step

    def save(self) -> None:
        """Asks for a checkpoint at the next step boundary."""
        self._check(self._library.relight_save(self._handle))

    def metric(self, name: str, value: float) -> None:
        """Records a measurement in the journal, and for --keep-best."""
        self._check(self._library.relight_metric(self._handle, name.encode(), float(value)))

    def before_update(self) -> None:
        """Says that this step has only read tracked GPU state so far. In all steps or none."""
        self._overlaps = False
        self._check(self._library.relight_before_update(self._handle))
        self._overlaps = True

    # The rest serves the above.

    @property
    def _allows_changes(self) -> bool:
        return bool(self._library.relight_allows_changes(self._handle))

    def _end(self, end: Callable[..., int], mid_step: bool) -> None:
        self._position.end_epoch()
        self._finished = self._loop is not None
        self._check(end(self._handle, mid_step))

    def _check(self, code: int) -> None:
        if code:
            failure, self._failure = self._failure, None
            if failure is not None:
                raise failure
            if code in (_abi.STOPPED, _abi.INTERRUPTED):
                raise stop.exception(code)
            if not self._handle:
                raise _abi.Error("this run is closed. Use it within its `with` statement.")
            _abi.check(code)
        if self._tracker.donations.watched:
            self._tracker.donations.settle(self.step)
        # An overlapped snapshot goes on reading until before_update.
        if not self._overlaps and not self._restoring:
            self._tracker.release()

    def _hook(self, install: Callable[..., int], function: Callable[[int], None]) -> object:
        def call(_: object, step: int) -> int:
            try:
                function(step)
            except BaseException as error:  # noqa: BLE001 - It is raised again beyond the library.
                self._failure = error
                return 1
            return 0

        hook = _abi.HookFn(call)
        _abi.check(install(self._handle, hook, None))
        return hook

    def _before_loop(self, what: str) -> None:
        if self._loop is not None or not self._handle:
            raise _abi.Error(f"run.{what} must come before the loop, of which a run has one")

    def _share(self, patterns: Iterable[str], flag: int) -> None:
        self._tracker.flags.shared += [(pattern, flag) for pattern in patterns]
        self._tracker.forget()

    def _add(self, root: Root) -> None:
        try:
            root.follow(
                self._tracker.entries, self._tracker.flags, []
            )  # Refuses it now, if at all.
        except _abi.Error:
            root.keep_only(set(), self._tracker.entries)
            raise
        root.forget()
        self._tracker.roots[root.name] = root

    def _begin(self, loop: str, start: Callable[..., int], total: int | None) -> None:
        self._before_loop("restore" if loop == "own" else loop)
        total = 0 if total is None else _count(total, "step")
        self._loop = loop
        self._position.watch_loaders(self._context.at_close)
        if self._ranks is not None:
            from .._frameworks.torch.ddp import Replicas

            self._context.replicas = Replicas(self._tracker.walks())
        self._restoring = self._restorable.begin()
        own = self._tracker.saved.get(INTERNAL)
        # First, since the settings of a random search follow from the seed.
        seeding.settle(self._handle, own.tree["dict"] if own else None)
        if own:
            self._restorable.compare_settings(own.tree["dict"], self._allows_changes)
        if self._restoring:
            self._prepare_restore()
        else:
            self._tracker.watch_donations()
        self._check(start(self._handle, total, *self._out))

    def _begin_step(self) -> None:
        self._context.ticks += 1
        self._restorable.before_step()

    def _arrived(self) -> int:
        self._begin_step()
        self._finished = not self._more.value
        return self._index.value

    def _forget_batches(self) -> None:
        """A `break` shows only after the code behind it has run: too late for a boundary."""
        self._library.relight_abandon_batches(self._handle)

    def _leave_batches(self) -> None:
        """For callers that are there at the moment of the `break`."""
        if self._inner_loops:  # The library knows whether a `break` left one open.
            self._check(self._library.relight_leave_batches(self._handle))

    def _batches(self, source: sources.Source, loop: int) -> Iterator[Any]:
        next_batch, handle, (index, more) = (
            self._library.relight_next_batch,
            self._handle,
            self._out,
        )
        is_new = not self._position.knows(loop)
        if not self._replaying:
            self._position.enter(loop, source, resumed=False)
        elif loop == self._position.loop:
            self._reentering, self._restoring = source, True
            self._prepare_restore()
        else:  # It was over before the saved state.
            self._position.enter(loop, source, resumed=True)
        self._check(next_batch(handle, source.total, index, more))
        if not self._more.value:
            return

        at = self._index.value
        batches = self._position.start(source, at)
        done = at + source.ahead + source.shortfall
        counters.move_bars(done, source.length())
        if is_new:  # The search costs milliseconds, and a later epoch begins at 0.
            counters.move_enumerations(done)
        while self._more.value:
            while at <= self._index.value:  # More than once after a skipped step.
                batch, at = next(batches, _END), at + 1
            if batch is _END:
                self._check(next_batch(handle, -1, index, more))
                return
            self._begin_step()
            yield batch
            del batch
            if self._finished or self._inner_loops != loop + 1:
                return
            self._check(next_batch(handle, source.total, index, more))

    def _prepare_restore(self) -> None:
        self._restorable.before_restore()
        own = self._tracker.saved.get(INTERNAL)
        self._tracker.donations.load(own.tree["dict"].get("donated", "[]") if own else "[]")
        self._tracker.prepare_restore(json.loads(own.tree["dict"]["ties"]) if own else {})

    def _refresh(self, step: int) -> None:
        if not self._restoring:
            self._tracker.follow()
            if self._loop and not self._finished and not self._digesting:
                self._restorable.check_snapshot()

    def _restored(self, step: int) -> None:
        self._restoring, self._resumed = False, True
        self._tracker.finish_restore()
        self._restorable.after_restore()
        if (source := self._reentering) is not None:  # Before the library's next snapshot.
            self._reentering, self._replaying = None, False
            self._position.enter(self._inner_loops - 1, source, resumed=True)
        for hook in self._on_restore:
            hook(step)
        if step == 0:
            self._tracker.watch_donations()

    def _skipped(self, step: int) -> None:
        for hook in self._on_skip:
            hook(step)

    def _own_state(self) -> dict[str, Any]:
        self._tracker.donations.settle(self.step)
        return {
            "ties": self._tracker.ties(),
            "donated": self._tracker.donations.text,
            # A digest leaves out the seed as such, and a place in the data, which has several forms.
            "seed": None if self._digesting else seeding.to_save(),
            "generators": dumps(
                seeding.generators_for_digest() if self._digesting else rng.capture()
            ),
            "position": None if self._digesting else self._position.state(),
            **self._restorable.state(),
        }

    def _put_own_state(self, state: dict[str, Any]) -> None:
        self._position.put(state["position"])
        rng.restore(json.loads(state["generators"]))
