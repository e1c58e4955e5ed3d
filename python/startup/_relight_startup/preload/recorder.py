"""The first worker's side: it writes down each outermost import of an installed module.

The record is a file in the supervisor's memory. Each item in it is its length in 8 bytes, and then
its bytes. The first is the command's words. The others are marshalled, one for each import. All of
a machine's ranks write into one record, and each begins with its words.
"""

from __future__ import annotations

import atexit
import gc
import marshal
import os
import stat
import sys
from _thread import get_ident

from .. import seeds
from . import describe, generators, loading, process_state, ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


def start(path: str) -> bool:
    """Says whether this is the command's own process, which records."""
    try:
        with open(path, "rb") as record, open(f"/proc/{os.getppid()}/comm") as parent:
            command = os.fsdecode(record.read(int.from_bytes(record.read(8), "little"))).split("\0")
            is_main = parent.read() == "tree-keeper\n"
    except OSError:  # Behind a wrapper, /proc may be another's.
        return False
    if records := is_main and _was_started_as(command):
        _observe(_Recorder(path, rank=""))
    return records


def start_in_rank(path: str) -> None:
    words = [b"a" + os.fsencode(word) for word in sys.orig_argv]
    words += [b"e%s=%s" % variable for variable in ranks.shared_environment().items()]
    try:
        if not os.readlink(path).startswith("/memfd:relight-imports"):
            return  # The variable has travelled to another machine or container.
        _append(path, b"\0".join(words))
    except OSError:
        return
    _observe(_Recorder(path, ranks.name()))


def _observe(recorder: _Recorder) -> None:
    loading.observe(recorder.before, recorder.after)
    # It holds objects of other modules, whose finalizers must run before those are torn down.
    atexit.register(loading.stop_observing)


def _append(path: str, item: bytes) -> None:
    with open(path, "ab") as record:
        record.write(len(item).to_bytes(8, "little") + item)


def _was_started_as(command: list[str]) -> bool:
    """Directly, by a shim or by a `#!` line. A restart may not pass over a user's wrapper."""
    words = sys.orig_argv
    return any(
        os.path.basename(word) == os.path.basename(command[0])
        and words[at + 1 : at + len(command)] == command[1:]
        for at, word in enumerate(words)
    )


def _unnoticed(work: Callable[[ModuleSpec], None], spec: ModuleSpec) -> None:
    collects = gc.isenabled()
    gc.disable()  # It would take longer than the work, which makes no cycles.
    try:
        work(spec)
    except Exception:  # noqa: BLE001 - As when the supervisor has sealed the record.
        loading.stop_observing()
    finally:
        if collects:
            gc.enable()


class _Recorder:
    def __init__(self, path: str, rank: str) -> None:
        self._path, self._rank, self._main = path, rank, (os.getpid(), get_ident())
        self._environment = dict(os.environb)
        self._describer = describe.Describer()
        self._root: ModuleSpec | None = None  # Of the import under way.
        self._entry: dict[str, Any] = {}
        self._loaded: list[str] = []
        self._open_before: dict[tuple[str, str], tuple[int, bool]] = {}
        self._by_other_threads: list[str] = []
        self._own_files: list[str] = []
        self._generators: dict[str, Any] = {}  # As the import under way found them.
        self._untouched = generators.untouched = generators.states()

    def before(self, spec: ModuleSpec) -> None:
        if (os.getpid(), get_ident()) != self._main:
            self._by_other_threads.append(spec.name)
        elif self._root is not None:
            self._loaded.append(spec.name)
        else:
            _unnoticed(self._begin, spec)

    def after(self, spec: ModuleSpec) -> None:
        if spec.name in generators.MODULES and spec.name in sys.modules:
            _unnoticed(self._note_generator, spec)
        if spec is self._root and os.getpid() == self._main[0]:
            _unnoticed(self._end, spec)

    def _note_generator(self, spec: ModuleSpec) -> None:
        self._untouched[spec.name] = self._generators[spec.name] = generators.state(spec.name)

    def _begin(self, spec: ModuleSpec) -> None:
        if not loading.is_installed(spec):
            self._own_files.append(spec.origin or "")
            return
        now, first = dict(os.environb), self._environment
        changed = [name for name in now | first if now.get(name) != first.get(name)]
        self._entry = {
            "name": spec.name,
            "python": sys.executable,
            "environment": {name: now.get(name) for name in changed},
            "folder": os.getcwd(),
            "path": [str(entry) for entry in sys.path],
            "arguments": [str(word) for word in sys.argv],
            "processors": os.sched_getaffinity(0),
            "settings": process_state.settings(),
            "arithmetic": process_state.arithmetic(),
            "seed": seeds.of_the_process,
            "own_files": [getattr(sys.modules["__main__"], "__file__", ""), *self._own_files],
        }
        self._root, self._loaded, self._own_files = spec, [spec.name], []
        self._open_before, self._generators = process_state.descriptors(), generators.states()

    def _end(self, spec: ModuleSpec) -> None:
        moved = {n: s for n, s in generators.states().items() if s != self._generators.get(n)}
        touched = [name for name in moved if self._generators[name] != self._untouched.get(name)]
        self._untouched.update(moved)
        others, self._by_other_threads = self._by_other_threads, []
        entry = self._entry | {
            "modules": self._describer.modules(self._loaded),
            "settings_after": process_state.settings() | process_state.arithmetic(),
            "seeding": generators.seeding,
            "drawn_from": {name: self._generators[name] for name in moved},
            "generators": (moved, touched),
            "by_other_threads": others,
            "objections": self._objections(spec),
            "pid": os.getpid(),
            "rank": self._rank,
        }
        _append(self._path, marshal.dumps(entry))
        self._root = None

    def _objections(self, spec: ModuleSpec) -> list[str]:
        """Why the preloader must not even try the import that has just ended."""
        if spec.name not in sys.modules and not isinstance(sys.exc_info()[1], ImportError):
            return ["it ended with an error"]  # It may be the training itself.
        return [
            f"it writes to {name}"
            for (number, name), how in process_state.descriptors().items()
            if how == (stat.S_IFREG, True)
            and (number, name) not in self._open_before
            and not name.startswith("/memfd:")
        ]
