"""Says which run a training is, so that an edit or another argument makes another."""

import ast
import contextlib
import enum
import functools
import hashlib
import linecache
import numbers
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from .._abi import PACKAGE
from .._launch.imports import STANDARD_LIBRARY
from .._loops import program

_NAMES_SETTINGS = re.compile(
    r"(\.(ya?ml|toml|ini|cfg|conf|gin)|(config|cfg)\.json)$", re.IGNORECASE
)
# These follow the machine or the moment, and so differ when the same command continues a run.
_INCIDENTAL = re.compile(
    r"(^|_)(workers?|procs?|threads?|(local|global|node)_rank|port|pid|job|id|time(stamp)?|"
    r"devices?|gpus?|dataloader|ddp)(_|$)"
)
_NOT_THE_SCRIPTS = (STANDARD_LIBRARY, PACKAGE, "<frozen")


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _numbers(settings: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Text is left out, since it is often a folder that is named after the time."""
    if isinstance(settings, Mapping):
        for name in sorted(settings, key=str):
            if not _INCIDENTAL.search(str(name)) and path.count("/") < 8:
                yield from _numbers(settings[name], f"{path}/{name}")
    elif type(settings) is tuple and path.count("/") < 8:
        yield from _numbers(dict(enumerate(settings[:100])), path)
    elif isinstance(settings, float):
        yield path, f"{settings:.9g}"  # Machines round differently.
    elif type(settings) is not bool and isinstance(settings, numbers.Integral | enum.Enum):
        yield path, str(settings)


def _loop_variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Of the loops around the line that it is at."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
            loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
            if loops and node.lineno <= frame.f_lineno <= node.end_lineno:  # type: ignore[attr-defined]
                parts = (part for loop in loops for part in ast.walk(loop.target))
                names = (part.id for part in parts if isinstance(part, ast.Name))
                yield from ((name, frame.f_locals.get(name)) for name in names)


def _place() -> Iterator[object]:
    """Where the script stands, such as in which fold. A restart may pass by those that are done.

    Lines are left out, since a script may have one call that resumes and one that does not.
    """
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        path = frame.f_code.co_filename
        is_relights = frame.f_globals.get("__name__", "").startswith("_relight_startup")
        if not (is_relights or "-packages/" in path or path.startswith(_NOT_THE_SCRIPTS)):
            yield frame.f_code.co_name
            for name, value in _loop_variables(frame):
                yield name, value if type(value) is str else list(_numbers(value))


def _published_names(model: torch.nn.Module) -> list[str]:
    """Of its pretrained parts. A folder is left out, since the script may have just named it."""
    names = (vars(part).get("name_or_path") for part in model.modules())
    relative = {name for name in names if type(name) is str and name[:1].isalnum()}
    return sorted(name for name in relative if not os.path.exists(name))


def of_training(model: torch.nn.Module, settings: Mapping[str, Any]) -> str:
    """It notices settings that come from the environment, or from a file that nothing names."""
    made = (each for each in model.parameters() if not torch.nn.parameter.is_lazy(each))
    shapes = [tuple(each.shape) for each in made]
    return _digest(list(_numbers(settings)), shapes, _published_names(model), list(_place()))


@functools.cache
def _of_program() -> str:
    text, arguments = program.identify()
    files = (Path(word.rpartition("=")[2]) for word in arguments if _NAMES_SETTINGS.search(word))
    readable = (file for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    return _digest(text, arguments, [file.read_bytes() for file in readable])


def of_run(training: str) -> str:
    return _digest(_of_program(), training)


def directory(digest: str) -> str:
    name = re.sub(r"[^\w.-]", "", Path(sys.argv[0]).stem, flags=re.ASCII).strip("-_.")[:48]
    return f"{os.environ['_RELIGHT_RUNS']}/{name or 'run'}-{digest[:8]}"
