"""A Hugging Face script whose two folds share a folder, and which looks for its own checkpoint.

It crashes once in the first fold and once after the second, unless its argument is "calm".
"""

import os
import sys
from pathlib import Path

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint


def crash_once(name):
    if sys.argv[1:] != ["calm"] and not Path(f"{name}.crashed").exists():
        Path(f"{name}.crashed").touch()
        os.abort()


class Log(transformers.TrainerCallback):
    def __init__(self, fold):
        self.file = open(f"out/{fold}.log", "w")  # noqa: SIM115

    def on_epoch_begin(self, args, state, control, **_):
        print("epoch", file=self.file)

    def on_step_end(self, args, state, control, **_):
        print(state.global_step, file=self.file, flush=True)
        if state.global_step == 7:
            crash_once("first")


os.makedirs("out", exist_ok=True)
last = get_last_checkpoint("out")
transformers.set_seed(0)
data = [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(8, (32, 4))]
sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1}
for fold in range(2):
    arguments = transformers.TrainingArguments(
        "out",
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        load_best_model_at_end=True,
        greater_is_better=fold == 0,  # So the first fold's best is its first, and the other's last.
        learning_rate=0.01,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=8, **sizes)),
        arguments,
        train_dataset=data,
        eval_dataset=data,
        callbacks=[Log(fold), transformers.EarlyStoppingCallback(9, 1.0)],
    )
    trainer.train(resume_from_checkpoint=last)
crash_once("after")
trainer.save_model()
trainer.save_state()
