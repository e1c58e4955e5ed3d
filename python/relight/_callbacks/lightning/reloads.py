"""The loaders that Lightning makes in the course of a fit, which a resume must make as it did then."""

import contextlib
import copy
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

from ..._abi.process import no_hang_timeout
from ..._frameworks.patching import replaced
from ..._state import rng
from ..._state.tree import dumps


class Reloads:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._loops = {"train": trainer.fit_loop, "val": trainer.fit_loop.epoch_loop.val_loop}
        self.latest: dict[
            str, dict[str, Any]
        ] = {}  # What each loop's latest loaders were made from.

    def _made_in(self, name: str) -> float:
        epoch: float = getattr(self._loops[name], f"_last_{name}_dl_reload_epoch")
        return epoch

    def _data_state(self) -> Any:
        data = self._trainer.datamodule
        return {} if data is None else copy.deepcopy(data.state_dict())

    def _put_data_state(self, state: Any) -> None:
        if state:
            self._trainer.datamodule.load_state_dict(copy.deepcopy(state))

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, loop in self._loops.items():
                set_up = functools.partial(self._set_up, name, loop.setup_data)
                stack.enter_context(replaced(loop, setup_data=set_up))
            yield

    def _set_up(self, name: str, set_up: Callable[[], None]) -> None:
        loop, epoch = self._loops[name], self._made_in(name)
        if loop._combined_loader is not None and not getattr(loop, f"_should_reload_{name}_dl"):
            return
        before = {"generators": dumps(rng.capture()), "datamodule": self._data_state()}
        set_up()
        if self._made_in(name) != epoch:
            self.latest[name] = before | {"epoch": self._made_in(name)}

    def catch_up(self) -> None:
        """Call it before an epoch's start. It does nothing unless the state was just restored."""
        for name, then in sorted(self.latest.items()):
            if self._made_in(name) != then["epoch"]:
                # In the epoch that began with it, the hooks that follow it run again too.
                is_replayed = name == "train" and then["epoch"] == self._trainer.current_epoch
                with (
                    no_hang_timeout(),
                    contextlib.nullcontext() if is_replayed else rng.preserved(),
                ):
                    self._make_again(name, then)

    def _make_again(self, name: str, then: dict[str, Any]) -> None:
        trainer, loop, now = self._trainer, self._loops[name], self._data_state()
        self._put_data_state(then["datamodule"])
        rng.restore(json.loads(then["generators"]))
        loop._combined_loader = None
        epoch = then["epoch"]
        stage = type(trainer.state.stage)("train" if name == "train" else "validate")
        with (
            replaced(trainer.fit_loop.epoch_progress.current, processed=epoch, completed=epoch),
            replaced(trainer.state, stage=stage),
        ):
            loop.setup_data()
        self._put_data_state(now)
