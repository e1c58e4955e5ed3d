"""Run: what a trainer calls."""

import atexit
import ctypes
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TextIO, TypeVar, cast, overload

from .. import _abi
from .._abi import process
from .._notebook.cells import cells_run, end_the_program_with_the_cell
from .._notebook.colab import warn_unless_mirrored
from .._state import handlers
from .._state.protocol import Kind
from .._state.tracker import refuse_if_stale
from .._state.tree import is_data_loader, refuse_unstorable
from . import stop
from .contents import Contents, State
from .handle import Handle
from .log import Log
from .loop import Loop, Phase

if TYPE_CHECKING:
    from .._frameworks.torch.ranks import Ranks

T = TypeVar("T")
Hook = TypeVar("Hook", bound=Callable[[int], object])
_open_runs: list["Run"] = []
kinds_opened: set[type["Run"]] = set()  # In this process.


def _join_ranks() -> "Ranks | None":
    dist = sys.modules.get("torch.distributed")
    if not (dist and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return None
    from .._frameworks.torch.ranks import Ranks

    return Ranks()


def reject_step(reason: str = "") -> NoReturn:
    """Declares the step under way bad, as for a NaN loss. The run goes back to an earlier state."""
    process.flush()
    code = _abi.library().relight_reject_step(reason.encode(errors="replace"))
    for run in _open_runs:
        run._handle.fail(code)
    raise _abi.Error("no run is open, so no step can be rejected")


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
        given = _abi.RunOptions(dir, options, fingerprint)
        if ranks := self._ranks:
            given.minimum, given.rank, given.ranks = ranks.minimum, ranks.rank, ranks.size
        warn_unless_mirrored(given)
        self._handle = Handle(given)
        self._contents = Contents(self._handle)
        self._tracker = self._contents.tracker
        self._loader_names: dict[int, str] = {}
        self._loop = Loop(self._handle, self._contents, ranks)
        atexit.register(self._close_at_exit)
        _open_runs.append(self)
        kinds_opened.add(type(self))
        try:
            self._contents.add_own_roots()
            self.track(**tracked)
        except BaseException:
            self._release()
            raise

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Run stays in its process. To keep a value of run.state, assign it to a name."
        )

    def __enter__(self) -> "Run":  # noqa: PYI034
        return self

    def __exit__(self, cls: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is not None:
                process.probe(error)
                self._give_up(error)
                if self._ranks is not None and isinstance(error, Exception):
                    # A launcher may print only the traceback of a rank that has lost its peer.
                    sys.stderr.write(f"[rank{self._ranks.rank}]: {type(error).__name__}: {error}\n")
            else:
                self._leave_loop()
        finally:
            self._release()

    def close(self) -> None:
        """Does what the end of a `with` statement does."""
        try:
            if (error := sys.exc_info()[1]) is None:
                self._leave_loop()
            else:
                self._give_up(error)
        finally:
            self._release()

    def _close_at_exit(self) -> None:
        if hasattr(sys, "last_value"):  # The program has ended with an exception.
            self._give_up(sys.last_value)
            self._release()
        try:
            self.close()
        except stop.Stopped:
            return  # The library sees to the exit code.
        except _abi.Error as error:  # Raised here, it would leave the exit code at 0.
            process.say(str(error))
            process.flush()
            os._exit(error.exit_code)

    def _give_up(self, error: BaseException | None) -> None:
        """Does not return if tracked state has a NaN, which `error` is then likely about."""
        is_ours = isinstance(error, _abi.Error | KeyboardInterrupt)
        if self._handle.pointer and self._loop.phase is Phase.TRAINING and not is_ours:
            process.flush()
            self._library.relight_give_up()

    def _make_way_for(self, new: "Run") -> None:
        """A Run that is not in a `with` statement stays open after its loop, and would bar `new`."""
        is_retried = new._dir == self._dir and self._loop.phase is not Phase.SETUP
        if new._pid == self._pid and (new._cell != self._cell or is_retried or self.finished):
            self._release()

    def _leave_loop(self) -> None:
        if self._handle.pointer and os.getpid() == self._pid:
            self._loop.leave()

    def _release(self) -> None:
        if self._handle.pointer:
            _open_runs.remove(self)
            atexit.unregister(self._close_at_exit)
            process.flush()
            self._handle.close()
            self._contents.close()
            if self._ranks is not None:
                self._ranks.close()

    # Tracked state

    @property
    def state(self) -> State:
        """Holds, as attributes, the names that the loop rebinds."""
        return self._contents.state

    def track(self, **tracked: Any) -> None:
        """Adds state as the constructor's keywords do, before the loop."""
        self._loop.require_setup("track")
        for name, value in tracked.items():
            if name in self._tracker.roots or not name.isidentifier():
                raise _abi.Error(f"'{name}' is taken or is no identifier. Choose another name.")
            refuse_unstorable(value, name)
            refuse_if_stale(name, value)
            self._tracker.add(name, lambda value=value: value)  # type: ignore[misc]
            if is_data_loader(type(value)):
                self._loader_names[id(value)] = name
        self._contents.after_tracking()

    def freeze(self, arrays: Iterable[Any]) -> None:
        """Says that these tracked arrays never change, so that they are saved only once."""
        self._loop.require_setup("freeze")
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

    def open_log(self, path: str | os.PathLike[str]) -> TextIO:
        """A text file that holds each step's lines once. Open it before the loop.

        What is written until the loop is the header, which a resume leaves out.
        """
        if not self._handle.pointer:
            self._handle.fail(_abi.USAGE)
        return cast(TextIO, Log(self._handle.pointer, path))

    def on_restore(self, hook: Hook) -> Hook:
        """Has `hook` called with the step after a restore or before a repeat, to rebuild things."""
        self._loop.on_restore.append(hook)
        return hook

    def on_skip(self, hook: Hook) -> Hook:
        """Has `hook` called in place of a step that --skip-budget leaves out."""
        self._loop.on_skip.append(hook)
        return hook

    def digest(self) -> str:
        """A checksum over all tracked state, to compare runs. Waits for the GPU."""
        digest = ctypes.c_uint64()
        with self._contents.digesting():
            self._loop.call(self._library.relight_digest, digest)
        return f"{digest.value:016x}"

    # Loops

    @property
    def step(self) -> int:
        """The step under way, which is also the number of steps done."""
        return self._handle.step

    @property
    def resumed(self) -> bool:
        """Whether the loop began from saved state."""
        return self._loop.resumed

    @property
    def finished(self) -> bool:
        """Whether the loop has nothing left to do."""
        return self._loop.finished

    def steps(self, total: int | None = None) -> Iterator[int]:
        """Restores, and yields the steps that are left. Without a total it goes on to a `break`."""
        return self._loop.steps(total)

    def epochs(self, total: int | None = None) -> Iterator[int]:
        """Restores, and yields the epochs that are left. Without `batches`, each is a step."""
        return self._loop.epochs(total)

    @overload
    def batches(self, data: int) -> Iterator[int]: ...
    @overload
    def batches(self, data: Iterable[T]) -> Iterator[T]: ...
    def batches(self, data: int | Iterable[Any]) -> Iterator[Any]:
        """Within `epochs`, yields the rest of a loader, an iterable or a count, as steps."""
        if name := self._loader_names.get(id(data)):
            # Restoring it twice would draw another shuffle.
            raise _abi.Error(f"run.batches keeps this loader's position. Leave {name}= out of Run.")
        return self._loop.batches(data)

    def restore(self, total: int | None = None) -> int:
        """For a loop of your own: restores, and gives the step to do first."""
        return self._loop.restore(total)

    def step_done(self) -> int:
        """Ends a step of your own loop and gives the next. At the total it finishes the run."""
        return self._loop.step_done()

    def finish(self, *, mid_step: bool = False) -> None:
        """Ends the run here and saves its final state. With `mid_step`, this step counts."""
        self._loop.finish(mid_step)

    # Within a step

    def save(self) -> None:
        """Asks for a checkpoint at the next step boundary."""
        self._loop.call(self._library.relight_save)

    def metric(self, name: str, value: float) -> None:
        """Records a measurement in the journal, and for --keep-best."""
        self._loop.call(self._library.relight_metric, name.encode(), float(value))

    def before_update(self) -> None:
        """Says that most tracked GPU state is about to change. PyTorch's optimizers need no call."""
        self._loop.call(self._library.relight_before_update)

    def _share(self, patterns: Iterable[str], flag: int) -> None:
        self._tracker.flags.shared += [(pattern, flag) for pattern in patterns]
        self._tracker.forget()
