"""Repeats the recorded imports, and checks that a fork will have them as a new process would."""

import contextlib
import importlib
import os
import stat
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NoReturn

from .. import seeds
from . import compare, describe, generators, loading, process_state
from .assignments import Assignments

Entry = Mapping[str, Any]
_DEVICES = b"CUDA_VISIBLE_DEVICES"

pid_globals: list[tuple[str, str]] = []  # By module and name. Each fork puts in its own pid.


def change_environment(changes: Mapping[bytes, bytes | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environb.pop(name, None)
            os.unsetenv(name)
        else:
            os.environb[name] = value


class Replay:
    """`doubt` is told why the import under way cannot be kept. `pause` follows each module."""

    def __init__(self, doubt: Callable[[str], NoReturn], pause: Callable[[], None]) -> None:
        self._doubt, self._pause = doubt, pause
        self._describer = describe.Describer()
        self._assignments = Assignments()
        self._open = process_state.descriptors()
        self._loaded: list[str] = []
        self._by_other_threads: set[str] = set()
        self._path_length = 0
        self._entry: Entry = {}
        self._drawn_from: dict[str, Any] = {}

    def repeat(self, entries: Sequence[Entry]) -> None:
        """One import, as each process that the forks stand for has recorded it."""
        entry = entries[0]
        for objection in (one for each in entries for one in each["objections"]):
            self._doubt(objection)
        if (entry["python"], entry["processors"]) != (sys.executable, os.sched_getaffinity(0)):
            self._doubt("it ran with another Python or on other processors")
        self._assignments.note(path for each in entries for path in each["own_files"])
        settings, holders = process_state.settings() | process_state.arithmetic(), _stream_holders()
        self._loaded, self._entry = [], entry
        with self._surroundings(entry):
            self._drawn_from = entry["drawn_from"] if is_repeated(entry["seeding"]) else {}
            generators.restore({n: s for n, s in self._drawn_from.items() if n in sys.modules})
            loading.observe(self._before, self._after)
            for name in [entry["name"], *entry["modules"]]:
                with contextlib.suppress(Exception):  # It may have failed there too.
                    importlib.import_module(name)
            loading.stop_observing()
        self._check_for_fork()
        for name, count in _stream_holders().items():
            if count > holders[name] and entry["settings"][name] != settings[name]:
                self._doubt(f"it keeps {name}, which the program has replaced")
        self._check_modules(entries)
        for each in entries:
            self._check_order(each, settings)

    @contextlib.contextmanager
    def _surroundings(self, entry: Entry) -> Iterator[None]:
        """Gives the import what it saw in the worker, and afterwards keeps only its own changes."""
        environment, folder, path, arguments = (
            dict(os.environb),
            os.getcwd(),
            sys.path[:],
            sys.argv[:],
        )
        change_environment(entry["environment"])
        seen = dict(os.environb)
        os.putenv(_DEVICES, "")  # For the driver alone, so that no import can take GPU memory.
        os.chdir(entry["folder"])
        sys.path[:], sys.argv[:] = entry["path"], entry["arguments"]
        self._path_length = len(sys.path)
        yield
        now = os.environb
        made = {name: now.get(name) for name in {*seen, *now} if now.get(name) != seen.get(name)}
        for name in made:
            if seen.get(name) != environment.get(name):
                self._doubt(f"it sets {os.fsdecode(name)}, as the program does before it")
        kept = os.getcwd(), sys.path[: self._path_length], sys.argv
        if kept != (entry["folder"], entry["path"], entry["arguments"]):
            self._doubt("it changes the working directory, sys.path or sys.argv")
        change_environment(
            {n: environment.get(n) for n in [_DEVICES, *entry["environment"]]} | made
        )
        os.chdir(folder)
        sys.path[:], sys.argv[:] = path + sys.path[self._path_length :], arguments

    def _before(self, spec: ModuleSpec) -> None:
        # PyTorch writes a module into a temporary folder, and imports it from there.
        folder = os.path.dirname(spec.origin or "")
        is_generated = folder in sys.path[self._path_length :] and "/tmp" in folder
        if not (is_generated or loading.is_installed(spec)):
            self._doubt(f"it imports {spec.name}, which is the program's own")
        self._loaded.append(spec.name)

    def _after(self, spec: ModuleSpec) -> None:
        if spec.name in generators.MODULES and spec.name in sys.modules:
            self._seed(spec.name, self._entry)
        self._pause()

    def _seed(self, name: str, entry: Entry) -> None:
        """As Relight did in the first worker. Each fork is seeded again."""
        if name == "torch" and entry["seeding"]:
            sys.modules[name].manual_seed(0)  # It leaves traces.
        if name == "numpy.random" and entry["seed"] is not None:
            seeds.seed_numpy(sys.modules[name], entry["seed"])
        if name in self._drawn_from:
            generators.restore({name: self._drawn_from[name]})

    def _check_for_fork(self) -> None:
        if _other_threads():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                trial = os.fork()  # OpenBLAS ends its threads for a fork, and starts them again.
            if trial == 0:
                os._exit(0)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(trial, 0)
        if threads := _other_threads():
            # The driver starts a thread in cuInit, even if that finds no device.
            is_cuda = any(name.startswith("cuda") for name in threads)
            self._doubt("it starts CUDA" if is_cuda else "it starts a thread")
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            self._doubt("it starts a process")
        for (number, name), (kind, _) in process_state.descriptors().items():
            # All forks would share its position or what waits in it, and a terminal is ours.
            is_device = kind == stat.S_IFCHR and not name.startswith("/dev/pts/")
            if (number, name) not in self._open and not is_device and not _is_mapped(name):
                self._doubt(f"it keeps {name} open")

    def _check_order(self, entry: Entry, settings: Mapping[str, object]) -> None:
        """In a fork, the import comes before the lines of the program that it followed."""
        ours = process_state.settings() | process_state.arithmetic()
        for name, found in (entry["settings"] | entry["arithmetic"]).items():
            if (found, settings.get(name)) == (entry["settings_after"][name], ours.get(name)):
                continue
            if name in entry["arithmetic"]:
                self._doubt(f"it changes how the program's earlier lines compute ({name})")
            if found != settings[name]:
                self._doubt(f"it sets {name}, as the program does before it")
        if attribute := self._assignments.changed():
            self._doubt(f"it assigns .{attribute}, as the program does")
        moved, touched = entry["generators"]
        for name in touched:
            self._doubt(f"it draws from the generator of {name}, which the program has used")
        for name, state in moved.items():
            if entry["seeding"]:
                generators.after_imports.setdefault(entry["seeding"], {})[name] = state
            if not self._drawn_from and generators.state(name) == state:  # It seeds that itself.
                generators.after_imports.setdefault(None, {})[name] = state

    def _check_modules(self, entries: Sequence[Entry]) -> None:
        first = entries[0]
        self._by_other_threads.update(name for each in entries for name in each["by_other_threads"])
        loaded = {name for name in self._loaded if name in sys.modules} - self._by_other_threads
        described = self._describer.modules(first["modules"])
        ours = {name: held for name, held in described.items() if name in loaded}
        for entry in entries:
            theirs = entry["modules"]
            for name in theirs.keys() - sys.modules.keys():
                self._doubt(f"{name} cannot be imported ahead of the program")
            for name in loaded - theirs.keys():
                self._doubt(f"ahead of the program, it would import {name} too")
            if differing := compare.first_difference(theirs, ours, entry["pid"]):
                self._doubt(f"{differing} depends on what the program does before it")
        pid = os.getpid()
        pid_globals.extend(
            (name, key)
            for name, held in ours.items()
            for key, value in held.items()
            if value == pid and first["modules"][name].get(key) == first["pid"]
        )


def is_repeated(seeding: tuple[str, int] | None) -> bool:
    """Whether a restart is seeded in that way too."""
    if seeding and seeding[0] == "hook":
        return os.environ.get("_RELIGHT_SEEDS_SCRIPTS") != "0"
    return seeding is not None


def _stream_holders() -> dict[str, int]:
    return {f"sys.{name}": sys.getrefcount(getattr(sys, name)) for name in process_state.STREAMS}


def _other_threads() -> list[str]:
    """But for jemalloc's, which that library can do without after a fork."""
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has just ended.
            if int(task.name) != os.getpid():
                names.append((task / "comm").read_text().strip())
    return [name for name in names if name != "jemalloc_bg_thd"]


def _is_mapped(path: str) -> bool:
    return f" {path}\n" in Path("/proc/self/maps").read_text(errors="replace")
