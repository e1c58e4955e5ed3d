import os
import shutil
import sys
from functools import partial

import attempts
import datasets
import drills
import peft
import pytest
import tokenizers
import torch
import transformers
from commands import ENVIRONMENT, MISMATCH, MISUSE, STOPPED, Command, refused, status
from torch.utils.data import DataLoader, Dataset, IterableDataset
from trl import SFTConfig, SFTTrainer

from relight import _abi
from relight.transformers import RelightCallback

pytestmark = pytest.mark.filterwarnings("ignore")


class Samples(Dataset):
    def __init__(self, noise, size=26):
        self.noise, self.size = noise, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        noise = torch.randn(4) if self.noise else 0
        return {"x": torch.full((4,), index / 26) + noise, "labels": torch.ones(1)}


class Stream(IterableDataset):
    def __iter__(self):
        return (Samples(True)[index] for index in range(28))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(4, 1))

    def forward(self, x, labels):
        return {"loss": (self.net(x) - labels).square().mean()}


class Counter(transformers.TrainerCallback):
    updates = 0

    def on_step_end(self, *_, **__):
        Counter.updates += 1


def train(
    dir,
    data=Samples(True),  # noqa: B008
    extra=(),
    protect=True,
    resume=None,
    cls=transformers.Trainer,
    **options,
):
    """An epoch is seven steps, the last of them short."""
    defaults = {
        "num_train_epochs": 3,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.1,
        "eval_strategy": "epoch",
        "save_strategy": "no",
        "logging_steps": 3,
    }
    arguments = transformers.TrainingArguments(
        f"{dir}-output", use_cpu=True, report_to="none", disable_tqdm=True, **defaults | options
    )
    model = Model()
    callbacks = [*extra, Counter, *[RelightCallback(dir)] * protect]
    trainer = cls(
        model, arguments, train_dataset=data, eval_dataset=Samples(False), callbacks=callbacks
    )
    output = trainer.train(resume)
    history = [
        {key: value for key, value in entry.items() if not key.endswith(("runtime", "second"))}
        for entry in trainer.state.log_history
    ]
    return {
        "weights": dict(model.state_dict()),
        "history": history,
        "step": output.global_step,
        "loss": output.training_loss,
    }


class Seeing(transformers.TrainerCallback):
    """The Trainer's own counts are wrong in a resumed epoch."""

    def on_train_begin(self, args, state, control, train_dataloader, **_):
        assert isinstance(train_dataloader, DataLoader) and not args.ignore_data_skip
        assert state.num_train_epochs == 3

    def on_step_end(self, args, state, control, **_):
        assert type(args.gradient_accumulation_steps) is int
        state.log_history.append({"epoch": state.epoch})


CASES = {
    "evaluation and a log at each epoch's end": {"logging_strategy": "epoch", "extra": [Seeing]},
    "workers, and evaluation within epochs": {
        "dataloader_num_workers": 2,
        "eval_strategy": "steps",
        "eval_steps": 4,
        "max_steps": 18,
        "ignore_data_skip": True,
    },
    "a stream of unknown length": {"data": Stream(), "max_steps": 18},
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.lowest
def test_a_training_has_the_bits_of_a_plain_one(case, tmp_path):
    attempts.assert_plain_and_resumes(partial(train, **CASES[case]), tmp_path, [2, 7, 16])


def test_persistent_workers_draw_as_plain_ones(tmp_path):
    workers = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}
    attempts.assert_plain_and_resumes(partial(train, **workers), tmp_path, [2, 7, 16])


def test_a_stop_is_at_its_step_and_the_rest_is_not_done_twice(tmp_path):
    def updates_done(steps):
        def trainer(dir):
            assert train(dir, max_steps=steps)["step"] == steps
            return Counter.updates

        return trainer

    attempts.stop_at(10, updates_done(17), tmp_path / "run")
    assert [attempts.to_the_end(updates_done(17), tmp_path / "run") for _ in range(2)] == [7, 0]
    with refused(MISMATCH, "num_training_steps 23 instead of 17"):
        attempts.to_the_end(updates_done(23), tmp_path / "run")
    assert attempts.to_the_end(updates_done(23), tmp_path / "run", RELIGHT_ALLOW_CHANGES=1) == 6


@pytest.mark.lowest
def test_early_stopping_and_the_best_model_are_remembered(tmp_path):
    def trainer(dir):
        extra = [transformers.EarlyStoppingCallback(2)]
        best = {"metric_for_best_model": "loss", "greater_is_better": True}
        saving = {"save_strategy": "epoch", "load_best_model_at_end": True}
        return train(dir, extra=extra, num_train_epochs=9, learning_rate=0.005, **best, **saving)

    assert attempts.assert_resumes_exactly(trainer, tmp_path, [17, 21])["step"] == 21
    assert status(tmp_path / "stopped")["state"] == "finished"


def test_the_best_model_reaches_a_new_machine_through_the_mirror(tmp_path):
    def trainer(dir):
        best = {"metric_for_best_model": "loss", "greater_is_better": True, "save_total_limit": 1}
        saving = {"save_strategy": "epoch", "load_best_model_at_end": True, "hub_token": "secret"}
        return train(dir, learning_rate=0.005, **best, **saving)["weights"]

    expected = attempts.bits(attempts.to_the_end(trainer, tmp_path / "undisturbed"))
    assert (tmp_path / "undisturbed-output/checkpoint-7").exists()
    mirror = {"RELIGHT_MIRROR": tmp_path / "mirror"}
    stopped = attempts.forked(trainer, tmp_path / "1/run", RELIGHT_STOP_AT_STEP=16, **mirror)
    assert stopped[0] == STOPPED
    for machine in (2, 3):  # The last finds the training finished.
        shutil.rmtree(tmp_path / str(machine - 1))
        weights = attempts.to_the_end(trainer, tmp_path / f"{machine}/run", **mirror)
        assert attempts.bits(weights) == expected
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.glob("mirror/**/*.*"))


@pytest.mark.parametrize("sizes", [[(2, 2), (1, 3), (5, 1)], [(1, 1), (4, 2), (3, 2)]])
def test_another_batch_size_covers_each_sample_once(sizes, tmp_path):
    log, dir = tmp_path / "log", tmp_path / "run"

    def record(model, _, inputs):
        if model.training:
            with log.open("a") as file:
                print(*(inputs["x"][:, 0] * 26).round().int().tolist(), file=file)

    class Recording(transformers.TrainerCallback):
        def on_train_begin(self, *_, model, **__):
            model.register_forward_pre_hook(record, with_kwargs=True)

    def trainer(size, accumulation, samples=26):
        options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": accumulation}
        constant = {"lr_scheduler_type": "constant", "num_train_epochs": 2}
        return lambda dir: train(dir, Samples(False, samples), [Recording], **options, **constant)

    attempts.stop_at(3, trainer(*sizes[0]), dir)
    with refused(MISMATCH, "samples.* 26.* 25"):
        attempts.to_the_end(trainer(*sizes[0], samples=25), dir)
    attempts.stop_at(4, trainer(*sizes[1]), dir)
    attempts.to_the_end(trainer(*sizes[2]), dir)
    seen = list(map(int, log.read_text().split()))
    assert [sorted(seen[:26]), sorted(seen[26:])] == [list(range(26))] * 2


def test_fewer_steps_than_were_done_are_refused(tmp_path):
    def trainer(steps):
        return lambda dir: train(dir, max_steps=steps, lr_scheduler_type="constant")

    attempts.stop_at(10, trainer(17), tmp_path / "run")
    with refused(MISMATCH, "max_steps.* 5.* 10"):
        attempts.to_the_end(trainer(5), tmp_path / "run")
    assert attempts.to_the_end(trainer(10), tmp_path / "run")["step"] == 10


def test_a_caught_error_finishes_nothing_and_the_next_call_resumes(tmp_path):
    class Failing(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            assert state.global_step != 10

    def twice(dir):
        os.environ["RELIGHT_CHECKPOINT_EVERY"] = "1"
        with pytest.raises(AssertionError):
            train(dir, extra=[Failing])
        Counter.updates = 0
        return train(dir), Counter.updates

    expected = attempts.to_the_end(train, tmp_path / "undisturbed")
    result, updates = attempts.to_the_end(twice, tmp_path / "run")
    assert attempts.bits(result) == attempts.bits(expected)
    assert 12 <= updates < 21


def test_a_second_training_is_a_run_of_its_own(tmp_path):
    def twice(dir, exits):
        quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
        arguments = transformers.TrainingArguments(
            f"{dir}-output", use_cpu=True, num_train_epochs=1, learning_rate=0.1, **quiet
        )
        trainer = transformers.Trainer(
            Model(), arguments, train_dataset=Samples(True), callbacks=[RelightCallback(dir)]
        )
        trainer.train()
        if exits:
            raise SystemExit(1)
        arguments.num_train_epochs = 3
        return trainer.train().global_step, dict(trainer.model.state_dict())

    assert attempts.assert_goes_on_exactly(twice, tmp_path, 6)[0] == 12
    assert status(tmp_path / "stopped")["step"] == 4


@pytest.mark.lowest
def test_trl_trains_an_adapter_as_without_relight_and_its_counters_go_on(tmp_path):
    def trainer(dir, protect=True):
        transformers.set_seed(0)
        words = tokenizers.models.WordLevel({"end": 0, "a": 1, "b": 2}, unk_token="end")
        splitting = tokenizers.Tokenizer(words)
        splitting.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=splitting, eos_token="end", pad_token="end"
        )
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.LlamaConfig(vocab_size=3, num_hidden_layers=1, **sizes)
        quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
        rows = [{"text": "a " * length + "b "} for length in range(1, 9)]
        sft = SFTTrainer(
            transformers.LlamaForCausalLM(config),
            SFTConfig(f"{dir}-output", per_device_train_batch_size=4, logging_steps=3, **quiet),
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=tokenizer,
            peft_config=peft.LoraConfig(r=2, lora_dropout=0.1, target_modules=["q_proj", "v_proj"]),
            callbacks=[RelightCallback(dir)] * protect,
        )
        sft.train()
        logs = sft.state.log_history[:2]
        assert "mean_token_accuracy" in logs[-1]
        return logs, dict(sft.model.state_dict())

    attempts.assert_plain_and_resumes(trainer, tmp_path, [2, 4])


def test_later_state_beats_the_checkpoint_that_a_training_began_from(tmp_path):
    options = {"protect": False, "save_strategy": "steps", "save_steps": 9}
    attempts.to_the_end(lambda dir: train(dir, **options), tmp_path / "first")

    def trainer(dir):
        return train(dir, resume=str(tmp_path / "first-output/checkpoint-9"))

    assert attempts.assert_resumes_exactly(trainer, tmp_path, [2, 8])["step"] == 21


@pytest.mark.lowest
def test_saved_state_beats_a_later_checkpoint_of_the_trainers(tmp_path):
    trainer = partial(train, save_strategy="epoch")
    expected = attempts.to_the_end(trainer, tmp_path / "first")
    attempts.stop_at(5, trainer, tmp_path / "run")
    resuming = partial(trainer, resume=str(tmp_path / "first-output/checkpoint-21"))
    assert attempts.bits(attempts.to_the_end(resuming, tmp_path / "run")) == attempts.bits(expected)


def test_a_subclass_with_a_loop_of_its_own_is_refused(tmp_path):
    class Own(transformers.Trainer):
        def train(self, resume):
            self.callback_handler.on_train_begin(self.args, self.state, self.control)

    with refused(MISUSE, "Own, which has a training loop of its own"):
        attempts.to_the_end(partial(train, cls=Own), tmp_path / "run")


def test_an_older_version_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.55.4")
    with refused(ENVIRONMENT, "transformers 4.56 or later, and this is 4.55.4"):
        attempts.to_the_end(train, tmp_path / "run")


STOCK = """
import torch, transformers
from relight.transformers import RelightCallback
config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1, n_positions=8)
transformers.set_seed(0)
data = [{"input_ids": row, "labels": row} for row in torch.randint(8, (24, 6))]
each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    transformers.TrainingArguments("out", use_cpu=True, **each_epoch),
    train_dataset=data,
    eval_dataset=data[:4],
    callbacks=[RelightCallback("run")],
).train()
"""


def test_check_passes_a_stock_trainer_with_evaluation(tmp_path):
    (tmp_path / "train.py").write_text(STOCK)
    command = [_abi.command(), "check", "--", sys.executable, "train.py"]
    said = Command(*command, cwd=tmp_path, TEST_WITHOUT=drills.UNUSED["huggingface"]).wait()
    assert "Passed" in said and "It ran the trainer to its end" in said
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


@pytest.mark.lowest
def test_an_audit_undoes_a_flipped_bit_in_a_full_or_a_short_update(tmp_path, capfd):
    class Beginning(Seeing):
        def on_step_begin(self, args, state, control, **_):
            torch.rand(1)

    # An epoch's 13 batches make two updates of 5 and one of 3.
    trainer = partial(train, gradient_accumulation_steps=5, extra=[Beginning])
    attempts.assert_audit_undoes_flips(trainer, tmp_path, [1, 6], capfd)
