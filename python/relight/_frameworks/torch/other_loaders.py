"""Loaders with persistent workers that run.batches does not read, such as the validation's."""

import collections
import weakref
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from ..._data.sources import length_of
from . import workers
from .worker_draws import WorkerDraws


def _is_other(loader: Any) -> bool:
    return workers.persist(loader) and loader not in workers.of_sources


def _name(loader: Any) -> str:
    return f"{type(loader.dataset).__name__} {length_of(loader.dataset)} {loader.batch_size}"


class OtherLoaders:
    """A second draw of their seed would shift every later shuffle. Their workers draw on too."""

    def __init__(self) -> None:
        self._running: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._awaited: list[str] = []  # They were running in an earlier process.
        self._draws: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._awaited_draws: list[list[Any]] = []  # Each with its loader's name.
        self._moved = weakref.WeakKeyDictionary[Any, None]()  # Since their draws were noted.
        self._is_exchanging = False
        plain_get_iterator: Any = DataLoader._get_iterator
        plain_reset: Any = _MultiProcessingDataLoaderIter._reset

        def get_iterator(loader: Any) -> Any:
            if _is_other(loader) and loader not in self._running:
                self._running[loader] = name = _name(loader)
                if name in self._awaited:
                    self._awaited.remove(name)
                    workers.start(loader)
                    return iter(loader)
            return plain_get_iterator(loader)

        def reset(iterator: Any, loader: Any, first_iter: bool = False) -> None:
            is_map = not isinstance(loader.dataset, IterableDataset)
            if is_map and _is_other(loader) and not self._is_exchanging:
                if not first_iter:
                    self._hand_over(loader)
                self._moved[loader] = None
            plain_reset(iterator, loader, first_iter)

        self._patches = [
            (DataLoader, "_get_iterator", plain_get_iterator, get_iterator),
            (_MultiProcessingDataLoaderIter, "_reset", plain_reset, reset),
        ]
        for cls, name, _, replacement in self._patches:
            setattr(cls, name, replacement)

    def state(self) -> list[str]:
        return sorted([*self._running.values(), *self._awaited])

    def draws(self) -> list[list[Any]]:
        """As each loader's latest whole pass left them. One that is unfinished may yet go on."""
        for loader in list(self._moved):
            iterator = loader._iterator
            if iterator is None or not _is_other(loader):
                del self._moved[loader]
            elif iterator._rcvd_idx == iterator._send_idx:
                del self._moved[loader]
                self._exchange(loader, None)
        return [[_name(each), state] for each, state in self._draws.items()] + self._awaited_draws

    def put(self, state: list[str], draws: list[list[Any]]) -> None:
        awaited = collections.Counter(state) - collections.Counter(self._running.values())
        self._awaited, self._awaited_draws = list(awaited.elements()), list(draws)
        self._draws.clear()
        self._moved.clear()

    def close(self) -> None:
        self._awaited, self._awaited_draws = [], []
        for cls, name, plain, replacement in self._patches:
            if getattr(cls, name) is replacement:
                setattr(cls, name, plain)

    def _hand_over(self, loader: Any) -> None:
        names = [name for name, _ in self._awaited_draws]
        if loader not in self._draws and _name(loader) in names:
            self._exchange(loader, self._awaited_draws.pop(names.index(_name(loader)))[1])

    def _exchange(self, loader: Any, saved: Any) -> None:
        draws = WorkerDraws(loader)
        if saved is not None:
            draws.adopt(saved, under_way=False)
        self._is_exchanging = True
        try:
            draws.exchange()
        finally:
            self._is_exchanging = False
        if draws.state()["states"]:
            self._draws[loader] = draws.state()
