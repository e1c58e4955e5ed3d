"""Persistent workers draw their seed only as they start, which a new process does once more."""

import weakref
from typing import Any

import torch

from ..patching import replaced
from . import samplers
from .generators import GENERATOR

# The loaders of run.batches, whose sources know exactly whether their workers were running.
of_sources: "weakref.WeakSet[Any]" = weakref.WeakSet()


def persist(loader: Any) -> bool:
    return bool(loader.persistent_workers and loader.num_workers)


def start(loader: Any, seeding: str | None = None) -> None:
    """With no draw and no batch, so that the next pass begins as a later one does.

    `seeding` is the state of the generator that gave them their seed in an earlier process.
    """
    if loader._iterator is None:
        seeding = seeding or GENERATOR.split(loader.generator or torch.default_generator)
        generator = GENERATOR.join(seeding, torch.Generator())
        with (
            replaced(loader, generator=generator),
            samplers.with_sampler(loader, samplers.SamplerOf(lambda: iter(()))),
        ):
            loader._iterator = loader._get_iterator()
