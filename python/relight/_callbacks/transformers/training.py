"""The Trainer's epochs as those of a Run. An optimizer's update is a step."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from ..._data.sources import length_of
from ..._loops.run import Run
from .. import adapter
from ..groups import Groups, Reading
from .best import BestModel
from .state import Place, TrainerState


class Training:
    """Knows where one `train()` stands, and which batches come next."""

    def __init__(
        self,
        trainer: Any,
        run: Run,
        loader: Any,
        per_epoch: int,
        best: BestModel,
        loss: Callable[[], torch.Tensor],
    ) -> None:
        self._trainer, self._run, self._loader = trainer, run, loader
        self._accumulation = trainer.args.gradient_accumulation_steps
        self._per_epoch, self.length = per_epoch, length_of(loader)
        # Of the checkpoint that the Trainer was told to resume from.
        epoch, skipped = divmod(trainer.state.global_step, per_epoch)
        skipped *= not trainer.args.ignore_data_skip
        self.place = Place(epoch, skipped, skipped)
        self.place.accumulation, self.place.per_epoch = self._accumulation, per_epoch
        self.state = TrainerState(trainer, self.place, best, loss)
        self.batches_done = self.batches_in_epoch = 0  # As the Trainer would count them.

        run.track(model=trainer.model, optimizer=trainer.optimizer, trainer=self.state)
        run.track(scheduler=trainer.lr_scheduler)
        if getattr(trainer.args, "sync_ref_model", False):  # TRL's DPO and GRPO then train it too.
            run.track(reference=trainer.ref_model)
        if trainer.accelerator.scaler is not None:
            run.track(scaler=trainer.accelerator.scaler)
        run._loop.audit.ignored_roots.append("trainer")  # It has times.
        run.allow_non_finite("trainer/*")
        run.rank_local("trainer/*")

    def epochs(self) -> Iterator[None]:
        """Yields as each epoch is to begin."""
        trainer, place = self._trainer, self.place
        for _ in self._run.epochs(adapter.ENDLESS + trainer.state.max_steps):
            if not place.batches_over and not self._run._loop.replaying:
                self._count_anew(place.updates)
                if self._is_done():
                    return
                trainer.control.should_training_stop = False  # A finished run, asked for more.
            yield

    def groups(self, with_batch_sampler: bool) -> Iterator[tuple[list[Any], bool]]:
        """The batches of each update that is left, and whether it is the last. Then no batches."""
        place = self.place
        groups = self._run.batches(source := self._source(with_batch_sampler))
        group, last = next(groups, ([], True))  # In mid-epoch it restores again.
        updates, self.batches_in_epoch = self._position(source)
        if not place.batches_over and self._is_done():
            self._trainer.control.should_training_stop = True
            group, updates = [], self._per_epoch
        self.batches_done = updates * self._accumulation
        while group and not place.batches_over:
            place.updates += 1
            self.batches_done += len(group)
            yield group, last
            group, last = ([], True) if last else next(groups, ([], True))
        yield from itertools.repeat(([], True))

    def leave_batches(self) -> None:
        """A fault in what follows then costs no training."""
        self.place.batches_over = True
        self._run._loop.leave_batches()

    def end_epoch(self) -> bool:
        """Gives whether the training ends with it."""
        place = self.place
        place.batches_over = False
        stopped = self._trainer.control.should_training_stop
        if stopped and place.updates + place.updates_ahead < self._per_epoch:
            place.began_at = place.updates = place.updates + place.updates_ahead
        else:
            place.epoch, place.began_at, place.updates = place.epoch + 1, 0, 0
        place.batches_ahead = place.updates_ahead = 0
        return stopped or self._is_done()

    def _is_done(self) -> bool:
        state, place = self._trainer.state, self.place
        # With max_steps, the Trainer has reckoned its epochs by the present batch size.
        epochs_count = self._trainer.args.max_steps < 0 or not place.extra_steps
        return bool(
            state.global_step >= state.max_steps
            or (epochs_count and place.epoch >= state.num_train_epochs)
        )

    def _count_anew(self, updates: int) -> None:
        """With another batch size the epochs take other numbers of steps, and so does the rest."""
        trainer, place = self._trainer, self.place
        ahead, place.updates_ahead = place.updates_ahead, updates - place.updates
        per_epoch, place.per_epoch = place.per_epoch, self._per_epoch
        if self.length is None or (per_epoch, ahead) == (self._per_epoch, place.updates_ahead):
            return
        planned_so_far = place.epoch * self._per_epoch + updates
        place.extra_steps = trainer.state.global_step - planned_so_far
        self.state.plan_steps()
        scheduler = trainer.lr_scheduler
        if trainer.args.max_steps < 0 and isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            scheduler.last_epoch = planned_so_far

    def _position(self, source: Groups) -> tuple[int, int]:
        """The updates that count as done, and the batches of the epoch."""
        place = self.place
        batches = self._per_epoch * self._accumulation if self.length is None else self.length
        if place.batches_over:
            return self._per_epoch, batches
        if self.length is None or source.done is None:
            return place.updates, batches
        left = self.length - source.done
        updates = self._per_epoch - -(-left // self._accumulation)
        self._count_anew(updates)
        return updates, updates * self._accumulation + left

    def _source(self, with_batch_sampler: bool) -> Groups:
        loader, place = self._loader, self.place
        if hasattr(loader, "set_epoch"):
            loader.set_epoch(place.epoch)
        # Under DDP, Accelerate does not reach a batch sampler. Version 0 did not either.
        sampler: Any = getattr(getattr(loader, "batch_sampler", None), "batch_sampler", None)
        with_batch_sampler &= self._run._contents.position.version > 0
        if with_batch_sampler and hasattr(sampler, "set_epoch"):
            sampler.set_epoch(place.epoch)
        skip = place.began_at * self._accumulation + place.batches_ahead
        base = getattr(loader, "base_dataloader", loader)
        if not place.reads_as_plain:
            loader, reading = base, Reading.PAST_THE_END
        elif base is loader or (
            type(base) is DataLoader and not isinstance(base.dataset, IterableDataset)
        ):
            reading = Reading.AS_NEEDED
        else:  # Within Accelerate's wrapper, it could not be taken up again.
            loader, reading = base, Reading.ONE_AHEAD
        return Groups(loader, self.length, reading, self._accumulation, skip)
