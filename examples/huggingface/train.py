"""Trains a small BERT from scratch with Hugging Face's Trainer. It knows nothing of Relight.

relight run -- python train.py
"""

import hashlib
import os

import torch
import transformers
from torch import Tensor

MASK, WORDS = 0, 32


def mask_some(texts: list[Tensor]) -> dict[str, Tensor]:
    words = torch.stack(texts)
    hidden = torch.rand(words.shape) < 0.25
    return {
        "input_ids": words.masked_fill(hidden, MASK),
        "labels": words.masked_fill(~hidden, -100),
    }


def train() -> str:
    # Recovery does not need these. Ending with the same bits does.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    transformers.set_seed(1)

    texts = list(
        1 + (torch.randint(4, (440, 1)) + torch.arange(16)) % (WORDS - 1)
    )  # They count up.
    config = transformers.BertConfig(
        vocab_size=WORDS,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        attn_implementation="eager",
    )
    model = transformers.BertForMaskedLM(config)
    arguments = transformers.TrainingArguments(
        output_dir="bert",
        num_train_epochs=4,
        per_device_train_batch_size=16,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        fp16=torch.cuda.is_available(),
        eval_strategy="epoch",
        save_strategy="no",
        logging_steps=10,
        report_to="none",
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        data_collator=mask_some,
        train_dataset=texts[:400],
        eval_dataset=texts[400:],
    )
    print(f"mean loss {trainer.train().training_loss:.4f}")
    weights = b"".join(each.cpu().numpy().tobytes() for each in model.state_dict().values())
    return hashlib.sha256(weights).hexdigest()[:16]


if __name__ == "__main__":
    print("state digest", train())
