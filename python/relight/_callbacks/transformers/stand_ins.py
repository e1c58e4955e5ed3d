"""Values that the Trainer's loop keeps in its local variables, where no hook reaches them."""

import sys
from collections.abc import Iterator
from typing import Any


class IdleLoader:
    """Once `idle`, it leaves the loader alone: beginning a pass would draw and start workers."""

    def __init__(self, loader: Any) -> None:
        self.loader, self.idle = loader, False
        self.asked_for: set[str] = set()

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return iter(() if self.idle else self.loader)

    def __getattr__(self, name: str) -> Any:
        if not self.idle:
            return getattr(self.loader, name)
        self.asked_for.add(name)
        raise AttributeError(name)


class EndlessEpochs(int):
    """The Run says when the epochs are over. The Trainer's log still shows their planned number."""

    planned: int

    def __new__(cls, planned: int) -> "EndlessEpochs":  # noqa: PYI034
        self = super().__new__(cls, sys.maxsize)
        self.planned = planned
        return self

    def __format__(self, spec: str) -> str:
        return format(self.planned, spec)


class ShortUpdate(list[Any]):
    """The batches of an epoch's last update, if they are fewer than an accumulation.

    The Trainer updates when its count of batches is the epoch's length, or is divided by the
    accumulation. In a resumed epoch it counts from the resume, and would find neither.
    """

    def __init__(self, batches: list[Any], args: Any) -> None:
        super().__init__(batches)
        self._args = args

    def __iter__(self) -> Iterator[Any]:
        args, accumulation = self._args, self._args.gradient_accumulation_steps

        class DividesOnce(int):
            def __rmod__(self, _: int) -> int:
                args.gradient_accumulation_steps = accumulation
                return 0

        yield from self[:-1]
        args.gradient_accumulation_steps = DividesOnce(accumulation)
        yield self[-1]
