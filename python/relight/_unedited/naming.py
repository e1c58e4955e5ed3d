"""Says which run a training is, so that an edit or another argument makes another."""

import enum
import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from .._loops import program

_NAMES_SETTINGS = re.compile(
    r"(\.(ya?ml|toml|ini|cfg|conf|gin)|(config|cfg)\.json)$", re.IGNORECASE
)
# These follow the machine or the moment, and so differ when the same command continues a run.
_INCIDENTAL = re.compile(
    r"(^|_)(workers?|procs?|threads?|(local|global|node)_rank|port|pid|job|id|time(stamp)?|"
    r"devices?|gpus?|dataloader|ddp)(_|$)"
)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _numbers(settings: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Text is left out, since it is often a folder that is named after the time."""
    if isinstance(settings, Mapping):
        for name in sorted(settings, key=str):
            if not _INCIDENTAL.search(str(name)) and path.count("/") < 8:
                yield from _numbers(settings[name], f"{path}/{name}")
    elif type(settings) is float:
        yield path, f"{settings:.9g}"  # Machines round differently.
    elif type(settings) is int or isinstance(settings, enum.Enum):
        yield path, str(settings)


def of_training(model: torch.nn.Module, settings: Mapping[str, Any]) -> str:
    """It notices settings that come from the environment, or from a file that nothing names."""
    made = (each for each in model.parameters() if not torch.nn.parameter.is_lazy(each))
    return _digest(list(_numbers(settings)), [tuple(each.shape) for each in made])


def of_program(first_training: str) -> str:
    text, arguments = program.identify()
    files = (Path(word.rpartition("=")[2]) for word in arguments if _NAMES_SETTINGS.search(word))
    readable = (file for file in files if os.path.isfile(file) and os.access(file, os.R_OK))
    return _digest(text, arguments, [file.read_bytes() for file in readable], first_training)


def directory(digest: str) -> str:
    name = re.sub(r"[^\w.-]", "", Path(sys.argv[0]).stem, flags=re.ASCII).strip("-_.")[:48]
    return f"{os.environ['_RELIGHT_RUNS']}/{name or 'run'}-{digest[:8]}"
