"""Lightning's fit loop, turned by a Run. A training batch is a step."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import Subset

from ..._abi.process import no_hang_timeout, say
from ..._frameworks.patching import replaced
from ..._loops.run import Run
from .. import adapter
from ..adapter import ENDLESS
from ..groups import Groups
from .state import TrainerState


class _Fetcher:
    """Stands in for Lightning's, which begins to read its loaders before the restore."""

    def __init__(self, lightning: Any) -> None:
        self._lightning = lightning
        self._groups: Iterator[Any] = iter(())
        self._peeked: list[Any] = []
        self.done = False

    def setup(self, combined: Any) -> None:
        self._combined = combined
        # It has no length without an iterator.
        mode = self._lightning._SUPPORTED_MODES[combined._mode]
        combined._iterator = mode["iterator"](combined.flattened, combined.limits)

    def begin(self, run: Run, length: float) -> None:
        loaders = self._combined.flattened
        data = loaders[0] if len(loaders) == 1 else self._combined
        self._source = Groups(data, None if length == math.inf else int(length))
        self._groups = run.batches(self._source)
        self._peeked, self.done = [], False

    def peek(self) -> int:
        """Gives the batches by which a change of their size has moved the place in the epoch."""
        self._peeked = [group] if (group := next(self._groups, None)) else []
        return self._source.inner.ahead + self._source.inner.shortfall if group else 0

    def __iter__(self) -> "_Fetcher":
        return self

    def __next__(self) -> Any:
        [batch], self.done = self._peeked.pop() if self._peeked else next(self._groups)
        if len(self._combined.flattened) > 1:
            return batch
        return torch.utils._pytree.tree_unflatten([batch], self._combined._spec), 0, 0

    def teardown(self) -> None:
        self._groups = iter(())
        self._combined.reset()


class _Splits:
    """The indices of the loaders' subsets. An unseeded random_split differs in every attempt."""

    def __init__(self, trainer: Any) -> None:
        loops = (trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop)
        loaders = [
            each for loop in loops for each in getattr(loop._combined_loader, "flattened", ())
        ]
        datasets = [getattr(loader, "dataset", None) for loader in loaders]
        self._subsets = [data for data in datasets if isinstance(data, Subset) and len(data)]
        self.indices = [self._as_tensor(subset) for subset in self._subsets]

    @staticmethod
    def _as_tensor(subset: Subset[Any]) -> torch.Tensor:
        return torch.as_tensor(subset.indices, dtype=torch.int64, device="cpu").clone()

    def put_back(self) -> None:
        pairs = list(zip(self._subsets, self.indices, strict=True))
        if all(self._as_tensor(subset).equal(saved) for subset, saved in pairs):
            return
        for subset, saved in pairs:
            subset.indices = saved.tolist()
        say(
            "warning: this attempt split its data differently. The training and validation sets "
            "are restored, but a test set may now hold their samples. Seed the split."
        )


def _end_restart(loop: Any) -> None:
    """Only a loop's first round after `ckpt_path` is special."""
    loop._restarting = False
    if hasattr(loop, "on_iteration_done"):  # From Lightning 2.5, it has more flags.
        loop.on_iteration_done()


class Fitting:
    def __init__(self, trainer: Any, pathless_checkpoints: list[Any]) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop
        self._state = TrainerState(trainer, pathless_checkpoints)
        self._place = self._state.place

    def run(self, plan: adapter.Plan) -> None:
        loop = self._loop
        lightning = sys.modules[type(loop).__module__]
        with replaced(lightning, _select_data_fetcher=lambda *_: _Fetcher(lightning)):
            loop.setup_data()
            if loop.skip:
                return
            if not isinstance(loop._data_fetcher, _Fetcher):  # As after estimated_stepping_batches.
                loop._data_fetcher.teardown()
                loop._data_fetcher = _Fetcher(lightning)
                loop._data_fetcher.setup(loop._combined_loader)
            loop.reset()
            loop.on_run_start()
            with plan.open() as self._run, self._state.logs.counting():
                self._track()
                with replaced(loop.epoch_loop, run=self._run_batches):
                    self._run_epochs()
        loop._restarting = False
        loop.on_run_end()

    def _track(self) -> None:
        trainer, run = self._trainer, self._run
        run.track(
            model=trainer.lightning_module,
            optimizers=list(trainer.optimizers),
            schedulers=[config.scheduler for config in trainer.lr_scheduler_configs],
            trainer=self._state,
        )
        if (scaler := getattr(trainer.precision_plugin, "scaler", None)) is not None:
            run.track(scaler=scaler)
        run.allow_non_finite("trainer/*")
        run.rank_local("trainer/*", "splits/*")
        splits = _Splits(trainer)
        if splits.indices:
            run.track(splits=splits.indices)
            run.freeze(splits.indices)
            run.on_restore(lambda _: splits.put_back())
        run.on_restore(self._forget_ckpt_path)

    def _forget_ckpt_path(self, step: int) -> None:
        """What was restored is later than any checkpoint that Lightning has begun to resume from."""
        if step > 0 or self._place.in_epoch:
            for loop in (self._loop, self._loop.epoch_loop, self._loop.epoch_loop.val_loop):
                _end_restart(loop)

    def _run_epochs(self) -> None:
        loop, place = self._loop, self._place
        limits = [ENDLESS if limit < 0 else limit for limit in (loop.max_epochs, loop.max_steps)]
        for _ in self._run.epochs(ENDLESS + sum(limits)):
            if not place.in_epoch and loop.done:
                break
            place.from_ckpt_path = loop._restarting
            if not place.in_epoch:
                self._state.logs.drop_repeated_rows()
            try:
                loop.on_advance_start()
                loop.advance()
                loop._restarting = place.from_ckpt_path
                loop.on_advance_end()
            except StopIteration:
                break
            finally:
                _end_restart(loop)
            place.in_epoch = place.batches_over = False
            if loop.done:
                break

    def _run_batches(self, fetcher: _Fetcher) -> None:
        loop, place = self._loop.epoch_loop, self._place
        loop.reset()
        fetcher.begin(self._run, self._loop.max_batches)
        if place.in_epoch:
            ahead = fetcher.peek()  # Restores again, which undoes what the epoch's start has done.
            self._state.logs.drop_repeated_rows()
            if not place.batches_over:
                current = loop.batch_progress.current
                for name, count in vars(current).items():
                    setattr(current, name, count + ahead - place.batches_ahead)
                place.batches_ahead = ahead
        else:
            place.batches_ahead = 0
        place.in_epoch = True

        while not place.batches_over and not loop.done:
            try:
                loop.advance(fetcher)
                if loop._is_training_done:
                    place.last_batch_open = True
                    break
                self._end_batch(fetcher)
            except StopIteration:
                break
            finally:
                _end_restart(loop)

        # A fault in the epoch's validation then costs no training.
        place.batches_over = True
        self._run._loop.leave_batches()
        if place.last_batch_open:
            self._end_batch(fetcher)
            place.last_batch_open = False

    def _end_batch(self, fetcher: _Fetcher) -> None:
        loop = self._loop.epoch_loop
        validate = loop.val_loop.run

        def run_validation() -> None:
            # Within a step, a long validation would pass for a hang.
            with contextlib.nullcontext() if self._place.batches_over else no_hang_timeout():
                validate()
            adapter.report(self._run, self._trainer._logger_connector._callback_metrics)

        with replaced(loop.val_loop, run=run_validation):
            loop.on_advance_end(fetcher)
