import csv
import os
import signal
from functools import partial
from pathlib import Path

import attempts
import lightning
import pytest
import torch
import torchmetrics
from commands import ENVIRONMENT, MISMATCH, MISUSE, refused, status
from lightning.pytorch import callbacks
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from relight.lightning import RelightCallback

pytestmark = pytest.mark.filterwarnings("ignore")


class Noisy(Dataset):
    def __len__(self):
        return 14

    def __getitem__(self, index):
        return torch.full((4,), index / 14) + torch.randn(4)


class Stream(IterableDataset):
    def __iter__(self):
        return (Noisy()[index] for index in range(14))


class Resumable(IterableDataset):
    at = 0

    def __iter__(self):
        while self.at < 14:
            self.at += 1
            yield torch.full((4,), self.at / 14)
        self.at = 0

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class Model(lightning.LightningModule):
    """Whatever is lost on a resume changes its weights or its history."""

    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(4, 1))
        self.mean = torchmetrics.MeanMetric()
        self.history = []

    def loss(self, batch):
        batch = torch.cat(list(batch.values())) if isinstance(batch, dict) else batch
        return (self.net(batch).float() - 1).square().mean()

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.mean(loss)
        self.log_dict({"loss": loss, "mean": self.mean}, on_epoch=True, batch_size=2)
        self.history.append((self.current_epoch, index, self.global_step))
        return loss

    def validation_step(self, batch):
        self.log("validation", self.loss(batch))

    def on_train_epoch_start(self):
        self.history.append(torch.rand(()).item())

    def on_train_epoch_end(self):
        self.history.append({k: v.item() for k, v in self.trainer.callback_metrics.items()})

    def on_save_checkpoint(self, checkpoint):
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint):
        self.history = checkpoint["history"]

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
        schedulers = torch.optim.lr_scheduler
        plateau = schedulers.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
        return [optimizer], [
            {"scheduler": schedulers.StepLR(optimizer, 3, 0.9), "interval": "step"},
            {"scheduler": plateau, "monitor": "loss_epoch"},
        ]


def shuffled():
    return DataLoader(Noisy(), 2, shuffle=True)


def rows(indices):
    return torch.tensor(indices)[:, None].repeat(1, 4) / 14


def fit(dir, loader=shuffled, model=Model, extra=(), protect=True, ckpt_path=None, **options):
    """An epoch is seven steps."""
    validation = options.pop("validation", lambda: DataLoader(Noisy(), 7))()
    module = model()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        default_root_dir=f"{dir}-root",
        callbacks=[*extra, *[RelightCallback(dir)] * protect],
        **quiet | {"max_epochs": 3, "enable_progress_bar": False} | options,
    )
    data = loader()
    validation = None if isinstance(data, lightning.LightningDataModule) else validation
    trainer.fit(module, data, validation, ckpt_path=ckpt_path)
    ends = {"step": trainer.global_step, "epoch": trainer.current_epoch}
    return {"weights": dict(module.state_dict()), "history": module.history, **ends}


@pytest.mark.parametrize("workers", [pytest.param(0, marks=pytest.mark.lowest), 2])
def test_a_fit_has_the_bits_of_a_plain_one(workers, tmp_path):
    class Asking(Model):  # Lightning then makes its loaders before the fit starts.
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches == 12
            return super().configure_optimizers()

    def loader():
        os.environ["PL_SEED_WORKERS"] = "1"  # As by seed_everything(workers=True).
        return DataLoader(Noisy(), 2, shuffle=True, num_workers=workers)

    options = {"accumulate_grad_batches": 2, "val_check_interval": 3}
    attempts.assert_plain_and_resumes(
        partial(fit, loader=loader, model=Asking, **options), tmp_path, [3]
    )


def test_persistent_workers_draw_as_plain_ones_though_each_epoch_is_cut_short(tmp_path):
    def loader():
        return DataLoader(Noisy(), 1, shuffle=True, num_workers=2, persistent_workers=True)

    trainer = partial(fit, loader=loader, validation=loader, limit_train_batches=3)
    attempts.assert_plain_and_resumes(trainer, tmp_path, [4, 6])


class Changing(lightning.LightningDataModule):
    """Each of its loaders depends on the epoch, on a draw, and on those before it."""

    made = 0

    def loader(self, **options):
        self.made += 1
        samples = rows(range(6)) + torch.randn(6, 4) * self.trainer.current_epoch + self.made
        return DataLoader(samples, 2, **options)

    def train_dataloader(self):
        return self.loader(shuffle=True, generator=torch.Generator().manual_seed(self.made))

    def val_dataloader(self):
        return self.loader()

    def state_dict(self):
        return {"made": self.made}

    def load_state_dict(self, state):
        self.made = state["made"]


@pytest.mark.lowest
def test_loaders_that_are_made_anew_come_back_as_they_were(tmp_path):
    trainer = partial(fit, loader=Changing, reload_dataloaders_every_n_epochs=3, max_epochs=8)
    expected = attempts.assert_plain_and_resumes(trainer, tmp_path, [10, 16])
    for epochs in (4, 6, 8):  # These resume between epochs: after a reload, and before one.
        result = attempts.to_the_end(
            partial(trainer, max_epochs=epochs), tmp_path / "run", epochs - 4
        )
    assert attempts.bits(result) == expected


CASES = {
    "accumulation and validation within epochs": lambda: {
        "accumulate_grad_batches": 3,
        "val_check_interval": 2,
        "enable_progress_bar": True,
    },
    "workers and max_steps": lambda: {
        "loader": lambda: DataLoader(Noisy(), 2, shuffle=True, num_workers=2),
        "max_epochs": -1,
        "max_steps": 18,
    },
    "a stream of unknown length": lambda: {"loader": lambda: DataLoader(Stream(), 2)},
    "a stateful stream": lambda: {"loader": lambda: StatefulDataLoader(Resumable(), 2)},
    "two loaders, one of which cycles": lambda: {
        "loader": lambda: {"long": shuffled(), "short": DataLoader(Noisy(), 5, shuffle=True)}
    },
    "two loaders with generators and persistent workers": lambda: {
        "loader": lambda: {
            "a": DataLoader(
                range(14), 2, shuffle=True, generator=torch.Generator(), collate_fn=rows
            ),
            "b": DataLoader(Noisy(), 2, shuffle=True, num_workers=1, persistent_workers=True),
        }
    },
    "a scaler and averaged weights": lambda: {
        "plugins": MixedPrecision(
            "16-mixed", "cpu", torch.amp.GradScaler("cpu", growth_interval=2)
        ),
        "extra": [getattr(callbacks, "WeightAveraging", callbacks.Callback)()],  # From 2.6.
    },
}


@pytest.mark.parametrize("case", CASES)
def test_a_fit_resumes_exactly(case, tmp_path):
    # In mid-epoch, after an epoch's last batch, and within a later epoch.
    attempts.assert_resumes_exactly(lambda dir: fit(dir, **CASES[case]()), tmp_path, [2, 7, 16])


def test_a_stop_is_at_its_step_and_the_rest_is_not_done_twice(tmp_path):
    class Counting(Model):
        steps = 0

        def training_step(self, batch, index):
            Counting.steps += 1
            return super().training_step(batch, index)

    def steps_done(dir, **options):
        fit(dir, model=Counting, **options)
        return Counting.steps

    attempts.stop_at(10, steps_done, tmp_path / "run")
    assert attempts.to_the_end(steps_done, tmp_path / "run") == 11
    assert attempts.to_the_end(steps_done, tmp_path / "run") == 0
    assert attempts.to_the_end(lambda dir: steps_done(dir, max_epochs=4), tmp_path / "run") == 7


class Kill(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        if str(trainer.global_step) == os.environ.get("KILL_AT"):
            signal.raise_signal(signal.SIGKILL)


@pytest.mark.lowest
def test_redone_steps_leave_the_model_checkpoints_of_a_plain_fit(tmp_path):
    class Scored(Model):
        def validation_step(self, batch):
            scores = os.environ.get("SCORES", "54367")
            self.log("validation", float(scores[self.current_epoch]))

    def trainer(dir, protect=True):
        folder = Path(f"{dir}-saved")
        folder.mkdir(exist_ok=True)
        (folder / "epoch=2-step=21.ckpt").write_text("another's")
        best = callbacks.ModelCheckpoint(folder, monitor="validation", save_last=True)
        options = {"max_epochs": 5, "enable_checkpointing": True, "protect": protect}
        fit(dir, model=Scored, extra=[Kill(), best], **options)
        assert (folder / "epoch=2-step=21.ckpt").read_text() == "another's"
        files = [file for file in folder.iterdir() if file.name != "epoch=2-step=21.ckpt"]
        steps = {file.name: torch.load(file, weights_only=False)["global_step"] for file in files}
        return steps, Path(best.best_model_path).name, best.best_model_score.item()

    def kill_at(step, dir):
        assert attempts.forked(trainer, dir, KILL_AT=step)[0] == -signal.SIGKILL

    plain = attempts.to_the_end(partial(trainer, protect=False), tmp_path / "plain")
    assert plain[1:] == ("epoch=2-step=21-v1.ckpt", 3)
    kill_at(9, tmp_path / "run")  # With no checkpoint of Relight's.
    attempts.stop_at(10, trainer, tmp_path / "run")
    kill_at(23, tmp_path / "run")  # The best of step 10 is deleted by then.
    attempts.stop_at(24, trainer, tmp_path / "run")
    assert attempts.to_the_end(trainer, tmp_path / "run") == plain

    # Redone steps that score worse leave the abandoned best in place of the deleted one.
    attempts.stop_at(10, trainer, tmp_path / "other")
    kill_at(23, tmp_path / "other")
    steps, *best = attempts.to_the_end(trainer, tmp_path / "other", SCORES="59999")
    assert (set(steps), *best) == (set(plain[0]), *plain[1:])

    steps, best, _ = attempts.to_the_end(trainer, tmp_path / "run", RELIGHT_FRESH=1)
    assert set(steps) == {*plain[0], "last-v1.ckpt", best} and best == "epoch=2-step=21-v2.ckpt"


def test_early_stopping_and_the_best_checkpoint_are_remembered(tmp_path):
    class Worsening(Model):
        def validation_step(self, batch):
            self.log("validation", float(self.current_epoch))

    def trainer(dir):
        best = callbacks.ModelCheckpoint(monitor="validation")
        extra = [callbacks.EarlyStopping("validation", patience=2), best]
        logger = lightning.pytorch.loggers.CSVLogger(f"{dir}-logs")
        options = {"max_epochs": 9, "enable_checkpointing": True, "logger": logger}
        return fit(dir, model=Worsening, extra=extra, **options), Path(best.best_model_path).name

    result, best = attempts.assert_resumes_exactly(trainer, tmp_path, [17, 21])
    assert (result["epoch"], best) == (3, "epoch=0-step=7.ckpt")
    assert status(tmp_path / "stopped")["state"] == "finished"


@pytest.mark.parametrize("version", [pytest.param(None, marks=pytest.mark.lowest), "mine"])
@pytest.mark.parametrize("kind", ["CSVLogger", "TensorBoardLogger"])
def test_a_logger_continues_one_version_and_loses_no_row(kind, version, tmp_path):
    if kind == "TensorBoardLogger":
        events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

    def trainer(dir):
        logger = getattr(lightning.pytorch.loggers, kind)(f"{dir}-logs", "", version)
        fit(dir, extra=[Kill()], logger=logger, log_every_n_steps=1)

    def logged(name):
        [folder] = (tmp_path / f"{name}-logs").iterdir()
        if kind == "CSVLogger":
            return (folder / "metrics.csv").read_text()
        scalars = events.EventAccumulator(str(folder)).Reload().Scalars
        return {(tag, e.step, e.value) for tag in ("loss_step", "validation") for e in scalars(tag)}

    attempts.to_the_end(trainer, tmp_path / "undisturbed")
    assert attempts.forked(trainer, tmp_path / "run", KILL_AT=2)[0] == -signal.SIGKILL
    attempts.stop_at(3, trainer, tmp_path / "run")
    killed = attempts.forked(trainer, tmp_path / "run", KILL_AT=16)
    assert killed[0] == -signal.SIGKILL  # After rows that will be logged again.
    attempts.stop_at(14, trainer, tmp_path / "run")
    attempts.to_the_end(trainer, tmp_path / "run")
    assert logged("run") == logged("undisturbed")

    attempts.to_the_end(trainer, tmp_path / "run", RELIGHT_FRESH=1)
    if version is None:
        assert len(list((tmp_path / "run-logs").iterdir())) == 2
    else:
        assert logged("run") == logged("undisturbed")


def test_another_batch_size_covers_each_sample_once_and_validates_at_the_end(tmp_path):
    class Recording(Model):
        def training_step(self, batch, index):
            self.history += (batch[:, 0] * 14).round().tolist()
            loss = self.loss(batch)
            self.log("loss", loss, on_epoch=True)
            return loss

        def on_train_epoch_start(self):
            pass

        def on_train_epoch_end(self):
            pass

        def on_validation_start(self):
            self.history.append(-1)

    def trainer(size, samples=14):
        def loader():
            return DataLoader(range(samples), size, shuffle=True, collate_fn=rows)

        return lambda dir: fit(dir, loader, Recording, max_epochs=2, num_sanity_val_steps=0)

    dir = tmp_path / "run"
    attempts.stop_at(3, trainer(1), dir)
    with refused(MISMATCH, "samples.* 14.* 15"):
        attempts.to_the_end(trainer(1, samples=15), dir)
    attempts.stop_at(4, trainer(4), dir)
    seen = attempts.to_the_end(trainer(3), dir)["history"]
    assert sorted(seen[:14]) == sorted(seen[15:29]) == list(range(14))
    assert [seen[14], *seen[29:]] == [-1, -1]


def test_fewer_epochs_than_were_done_are_refused(tmp_path):
    attempts.stop_at(16, fit, tmp_path / "run")
    with refused(MISMATCH, "max_epochs.* 2.* 3"):
        attempts.to_the_end(lambda dir: fit(dir, max_epochs=2), tmp_path / "run")


@pytest.mark.lowest
def test_later_state_beats_the_checkpoint_that_a_fit_began_from(tmp_path):
    saver = callbacks.ModelCheckpoint(tmp_path, "start", every_n_train_steps=4)
    options = {"extra": [saver], "enable_checkpointing": True, "max_steps": 4, "protect": False}
    attempts.to_the_end(lambda dir: fit(dir, **options), tmp_path / "first")

    attempts.assert_plain_and_resumes(
        partial(fit, ckpt_path=tmp_path / "start.ckpt"), tmp_path, [1, 5]
    )


@pytest.mark.parametrize("same_trainer", [True, False])
def test_a_second_fit_is_a_run_of_its_own(same_trainer, tmp_path):
    def twice(dir, exits):
        def new_trainer():
            quiet = {"enable_progress_bar": False, "enable_model_summary": False}
            logger = lightning.pytorch.loggers.CSVLogger(f"{dir}-logs")
            return lightning.Trainer(
                accelerator="cpu", callbacks=callback, logger=logger, max_epochs=1, **quiet
            )

        module, callback = Model(), RelightCallback(dir)
        (trainer := new_trainer()).validate(module, DataLoader(Noisy(), 7))
        trainer.fit(module, shuffled(), DataLoader(Noisy(), 7))
        trainer.validate(module, DataLoader(Noisy(), 7))
        if exits:
            raise SystemExit(1)
        trainer = trainer if same_trainer else new_trainer()
        trainer.fit_loop.max_epochs = 3
        trainer.fit(module, shuffled(), DataLoader(Noisy(), 7))
        trainer.validate(module, DataLoader(Noisy(), 7))
        tables = sorted(Path(f"{dir}-logs").rglob("metrics.csv"))
        steps = [[row["step"] for row in csv.DictReader(table.open())] for table in tables]
        return dict(module.state_dict()), module.history, steps, trainer.logger.version

    *_, steps, version = attempts.assert_goes_on_exactly(twice, tmp_path, 9)
    assert version == (0 if same_trainer else 1)
    assert attempts.to_the_end(partial(twice, exits=False), tmp_path / "stopped")[2] == steps
    assert status(tmp_path / "stopped")["step"] == 7
    assert status(tmp_path / "stopped/run-2")["step"] == (14 if same_trainer else 21)


def test_a_bug_is_raised_and_leaves_the_run_unfinished(tmp_path):
    class Buggy(Model):
        def on_validation_start(self):
            assert self.current_epoch != 1, "a bug"

    def caught(dir):
        with pytest.raises(AssertionError, match="a bug"):
            fit(dir, model=Buggy)
        return fit(dir), status(dir)["checkpoints"][-1]

    result, saved = attempts.to_the_end(caught, tmp_path / "run")
    assert result["step"] == saved == 21


def test_an_older_version_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(lightning, "__version__", "2.1.4")
    with refused(ENVIRONMENT, "lightning 2.2 or later, and this is 2.1.4"):
        attempts.to_the_end(fit, tmp_path / "run")


def test_a_step_that_reads_the_loader_itself_is_refused(tmp_path):
    class Reading(Model):
        def training_step(self, dataloader_iter):
            raise NotImplementedError

    with refused(MISUSE, "dataloader_iter"):
        attempts.to_the_end(lambda dir: fit(dir, model=Reading), tmp_path / "run")


@pytest.mark.lowest
def test_an_audit_undoes_a_flipped_bit_and_repeats_no_log_or_save(tmp_path, capfd):
    def saving(dir):
        saver = callbacks.ModelCheckpoint(f"{dir}-saves", every_n_train_steps=2, save_top_k=-1)
        options = {"accumulate_grad_batches": 2, "val_check_interval": 3, "log_every_n_steps": 1}
        logger = lightning.pytorch.loggers.CSVLogger(f"{dir}-logs", version=0)
        result = fit(dir, extra=[saver], enable_checkpointing=True, logger=logger, **options)
        rows = Path(logger.log_dir, "metrics.csv").read_text()
        return result, sorted(os.listdir(f"{dir}-saves")), rows

    attempts.assert_audit_undoes_flips(saving, tmp_path, [1, 12], capfd)
