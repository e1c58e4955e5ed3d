"""Gives the ranks that a job has gained random streams of their own."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from . import rng
from .rng import Generators


class Job(Protocol):
    rank: int
    size: int

    def gather(self, value: Any) -> list[Any]:
        """Every rank's."""


def _checksum(state: Any) -> int:
    return zlib.crc32(repr(state).encode())


class Growth(NamedTuple):
    """A restore into more ranks. Each new one begins as a copy of an old one.

    A generator that all ranks had in common stays so, since they may shuffle or decide by it.
    """

    job: Job
    saved_ranks: int

    @property
    def is_new(self) -> bool:
        return self.job.rank >= self.saved_ranks

    def set_apart(self, generators: Generators, seeded: Mapping[str, Any]) -> list[str]:
        """On every rank. Seeds a new rank's copies anew, and gives their paths.

        One process cannot show what ranks have in common. Then `seeded` does: the states that the
        script gave the generators.
        """
        restored = rng.states_of(generators)
        telling = restored if self.saved_ranks > 1 else seeded
        # A GPU that was not yet in use got its seed along with the CPU.
        own = {path: _checksum(telling.get(path, telling.get("/torch"))) for path in generators}
        everyones = self.job.gather(own)
        apart = [p for p in own if any(each.get(p, own[p]) != own[p] for each in everyones)]
        if not self.is_new:
            return []
        for path in apart:
            rng.seed(generators[path][1], (_checksum(restored[path]) + self.job.rank) % 2**32)
        return apart
