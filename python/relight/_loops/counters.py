"""Makes `enumerate` and `tqdm` around a loop count from where a resume or an audit has put it.

Both count by themselves and offer no way to be told, so their counts are set as a debugger would.
"""

import ctypes
import gc
import inspect
import itertools
import sys
from types import FrameType, GeneratorType
from typing import Any

from .._abi import PACKAGE, Error

_COUNTING = (enumerate, zip, itertools.islice)
_DEEPEST = 5


def _frames() -> list[FrameType]:
    """Those of the running loop's generators, and of the bars around them."""
    frames = []
    frame: FrameType | None = sys._getframe(2)
    while frame and (frame.f_code.co_filename.startswith(PACKAGE) or _bar_of(frame) is not None):
        frames.append(frame)
        frame = frame.f_back
    return frames


def _bar_of(frame: FrameType) -> Any:
    bars = sys.modules.get("tqdm.std")
    if bars and frame.f_code.co_name == "__iter__":
        found = frame.f_locals.get("self")
        return found if isinstance(found, bars.tqdm) else None
    return None


def move_bars(done: int, total: int | None) -> None:
    """Call it from a loop's generator, before the first item."""
    for frame in _frames():
        if (bar := _bar_of(frame)) is None or "last_print_n" not in frame.f_locals:
            continue
        if bar.total is None:
            bar.total = total
        if not bar.initial:  # Or the script has said where it stands.
            bar.n = bar.last_print_n = bar.initial = done
            _set_locals(frame, n=done, last_print_n=done)
        bar.refresh()


def _set_locals(frame: FrameType, **values: int) -> None:
    frame.f_locals.update(values)
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)


def take_back(count: int, enumerations: bool) -> bool:
    """For items that a loop's generator gives again. Returns whether it met an enumeration."""
    frames = _frames()
    for frame in frames:
        if _bar_of(frame) is not None and "last_print_n" in frame.f_locals:
            _set_locals(frame, n=frame.f_locals["n"] - count)
    everything = gc.get_objects() if enumerations else []
    found = [e for e in everything if type(e) is enumerate and _runs_in(frames, e, _DEEPEST)]
    for counter in found:
        _advance(counter, -count)
    return bool(found)


def _runs_in(frames: list[FrameType], value: Any, depth: int) -> bool:
    if type(value) is GeneratorType:
        return value.gi_frame in frames
    wraps = depth > 0 and type(value) in (*_COUNTING, map, tuple)
    return wraps and any(_runs_in(frames, each, depth - 1) for each in gc.get_referents(value))


def move_enumerations(done: int) -> None:
    """Call it from `run.batches`. It refuses `islice` and `zip`, whose place it cannot set."""
    frames = _frames()
    others = []  # The script's own generators around it, which may give any number of items.
    frame = frames[-1].f_back
    while frame and frame.f_code.co_flags & inspect.CO_GENERATOR:
        others.append(frame)
        frame = frame.f_back
    for wrapper in [each for each in gc.get_objects() if type(each) in _COUNTING]:
        if not _runs_in(frames + others, wrapper, _DEEPEST):
            continue
        name = type(wrapper).__name__
        if not _runs_in(frames, wrapper, _DEEPEST):
            raise Error(
                f"{name}() around a generator over run.batches would begin again after a resume. "
                f"Write run.batches({name}(...)) with that generator inside, or use run.step."
            )
        if name != "enumerate":
            raise Error(
                f"{name}(run.batches(loader), ...) would begin again after a resume in mid-epoch. "
                f"Write run.batches({name}(loader, ...)), or count with enumerate and break."
            )
        _advance(wrapper, done)


def _advance(counter: Any, count: int) -> None:
    index = ctypes.c_ssize_t.from_address(id(counter) + object.__basicsize__)
    if index.value != counter.__reduce__()[1][1]:
        raise Error(
            "enumerate() would count from 0 again in this Python. Write "
            "run.batches(enumerate(loader)), or use run.step."
        )
    index.value += count
