"""A script for Hugging Face's Trainer that knows nothing of Relight, and meets real faults."""

import os

import torch
from faults import Faults, PreloaderIsIdle
from job import Job
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

job = Job.of_this_worker()
base, output = job.folder / "base", job.folder / "output"
saved = output / "checkpoint-1"
under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
faults = Faults(job, saved.exists if under_torchrun else PreloaderIsIdle(job))


class Faulty(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        faults.before(state.global_step)

    def on_step_end(self, args, state, control, **_):
        if not job.tiny:
            torch.cuda.current_stream().synchronize()
        control.should_training_stop = not faults.after(state.global_step - 1)
        control.should_save = under_torchrun and state.global_step == 1


if not base.exists():
    small = {"n_layer": 1, "n_embd": 16, "n_head": 1, "n_positions": 16} if job.tiny else {}
    GPT2LMHeadModel(GPT2Config(**small)).save_pretrained(base)
torch.manual_seed(0)
model = GPT2LMHeadModel.from_pretrained(base)
texts = torch.randint(model.config.vocab_size, (1024, model.config.n_positions))
arguments = TrainingArguments(
    output,
    per_device_train_batch_size=job.batch,
    max_steps=10**6,
    bf16=not job.tiny,
    use_cpu=job.tiny,
    save_strategy="no",
    disable_tqdm=True,
)
samples = [{"input_ids": text, "labels": text} for text in texts]
trainer = Trainer(model, arguments, train_dataset=samples, callbacks=[Faulty()])
trainer.train(resume_from_checkpoint=str(saved) if saved.exists() else None)
