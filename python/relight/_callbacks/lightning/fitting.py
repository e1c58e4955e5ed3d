"""Lightning's fit loop, turned by a Run. A training batch is a step."""

import contextlib
from typing import Any

import torch
from torch.utils.data import Subset

from ..._abi.process import is_repeat, no_hang_timeout, say
from ..._frameworks.patching import replaced
from .. import adapter
from ..adapter import ENDLESS
from ..losses import Losses
from .fetcher import Fetcher, epoch_begins_a_pass, substituted
from .notes import Notes
from .state import TrainerState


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
        with substituted(loop, None):
            loop.setup_data()
        if loop.skip:
            return
        if not isinstance(loop._data_fetcher, Fetcher):  # As after a Tuner's trial runs.
            loop._data_fetcher.teardown()
            loop._data_fetcher = Fetcher(loop, None, None)
            loop._data_fetcher.setup(loop._combined_loader)
        loop.reset()
        loop.on_run_start()
        if not epoch_begins_a_pass(loop):
            self._place.before_draws = loop._data_fetcher.before_draws
        dir, resumes = plan.preview() if self._trainer.is_global_zero else ("", False)
        state, notes = self._state, Notes(dir) if dir else None
        with state.model_checkpoints.noting(notes):
            with plan.open() as self._run, state.logs.counting(), state.reloads.noting():
                if notes:
                    notes.claim(resumes)
                self._track()
                with (
                    substituted(loop, self._place),
                    replaced(loop.epoch_loop, run=self._run_batches),
                    self._auditing(loop.epoch_loop.automatic_optimization),
                    self._auditing(loop.epoch_loop.manual_optimization),
                ):
                    self._run_epochs()
            state.logs.expect_repeated_rows()
            state.model_checkpoints.settle()
            loop._restarting = False
            loop.on_run_end()

    def _auditing(self, optimization: Any) -> contextlib.AbstractContextManager[Any]:
        """An audit repeats `training_step` and the update, and not the logs and saves around it."""
        audit, optimize = self._run._loop.audit, optimization.run
        losses = Losses(audit)

        def run(*arguments: Any) -> Any:
            *others, with_batch = arguments
            kept = audit.copy_of(with_batch) if audit.begin() else None
            outputs = optimize(*arguments)
            if audit.is_on and isinstance(outputs, dict):
                losses.report(outputs.get("loss"))
            while audit.goes_back():
                outputs = optimize(*others, audit.copy_of(kept))
            return outputs

        return replaced(optimization, run=run)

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
        run._loop.audit.by_callback = True
        run._loop.audit.ignored_roots.append("trainer")  # It may have times.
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
        if (step > 0 or self._place.in_epoch) and not is_repeat():
            for loop in (self._loop, self._loop.epoch_loop, self._loop.epoch_loop.val_loop):
                _end_restart(loop)

    def _run_epochs(self) -> None:
        loop, place = self._loop, self._place
        limits = [ENDLESS if limit < 0 else limit for limit in (loop.max_epochs, loop.max_steps)]
        for _ in self._run.epochs(ENDLESS + sum(limits)):
            self._catch_up_on_loaders()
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
            place.before_draws = None
            if loop.done:
                break

    def _catch_up_on_loaders(self) -> None:
        self._state.reloads.catch_up()
        place, position = self._place, self._run._contents.position
        resumes_between_epochs = self._run.step > 0 and not place.in_epoch and not position.sources
        if resumes_between_epochs and self._trainer.reload_dataloaders_every_n_epochs > 1:
            # The next epoch may keep the last one's loaders or not, so these must have their state.
            position.enter(0, self._loop._data_fetcher.source(place), resumed=True)

    def _run_batches(self, fetcher: Fetcher) -> None:
        loop, place = self._loop.epoch_loop, self._place
        loop.reset()
        fetcher.begin(self._run, place)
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

    def _end_batch(self, fetcher: Fetcher) -> None:
        loop = self._loop.epoch_loop
        validate = loop.val_loop.run

        def run_validation() -> None:
            # Within a step, a long validation would pass for a hang.
            with contextlib.nullcontext() if self._place.batches_over else no_hang_timeout():
                validate()
            adapter.report(self._run, self._trainer._logger_connector._callback_metrics)

        with replaced(loop.val_loop, run=run_validation):
            loop.on_advance_end(fetcher)
