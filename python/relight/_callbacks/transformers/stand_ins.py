"""Values that the Trainer's loop keeps in its local variables, where no hook reaches them."""

import sys
from collections.abc import Callable, Iterator
from typing import Any


def out_of_reach(length: int) -> int:
    """An epoch's length that the Trainer's count never meets, even if each batch runs three times.

    It would update there. In a resumed or audited epoch, that count is not the batch's number.
    """
    return 3 * length + 1


class IdleLoader:
    """Once `idle`, it leaves the loader alone: beginning a pass would draw and start workers."""

    def __init__(self, loader: Any) -> None:
        self.loader, self.idle = loader, False
        self.asked_for: set[str] = set()

    def __len__(self) -> int:
        return out_of_reach(len(self.loader)) if self.idle else len(self.loader)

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


class Update(list[Any]):
    """The batches of one update, and then those that `again` gives, for as long as it gives any.

    The Trainer begins and ends an update where the accumulation divides its count of batches. With
    `is_short` it would not, so it is given the answers.
    """

    def __init__(
        self, batches: list[Any], args: Any, is_short: bool, again: Callable[[], list[Any]]
    ) -> None:
        super().__init__(batches)
        self._args, self._is_short, self._again = args, is_short, again
        self._count = len(batches)

    def __len__(self) -> int:
        """DDP's gradients are summed at the batch that it takes for the last."""
        return self._count

    def __iter__(self) -> Iterator[Any]:
        batches = self[:]
        while batches:
            for number, batch in enumerate(batches):
                if self._is_short:
                    self._answer(ends=number == len(batches) - 1, begins=number == 0)
                yield batch
            batches = self._again()
            self._count += len(batches)

    def _answer(self, ends: bool, begins: bool) -> None:
        args, accumulation = self._args, int(self._args.gradient_accumulation_steps)
        answers = [begins, ends]

        class Divisor(int):
            def __rmod__(self, _: int) -> int:
                if len(answers) == 1:
                    args.gradient_accumulation_steps = accumulation
                return 0 if answers.pop() else 1

        args.gradient_accumulation_steps = Divisor(accumulation)
