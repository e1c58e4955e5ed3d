"""A QLoRA fine-tune under TRL that knows nothing of Relight: qlora.py BASE [NAME=VALUE...].

It prints its adapter's digest. `fault=STEP` causes one illegal access within that step, and
`stall=STEP` waits there once.
"""

import hashlib
import os
import sys
import threading
from pathlib import Path
from typing import Any

CHAT = "{% for m in messages %}{{ m.role }} {{ m.content }}</s>{% endfor %}"
CHAT += "{% if add_generation_prompt %}assistant {% endif %}"


def make_base(dir: Path, width: int, layers: int) -> None:
    """A random Llama with a tokenizer, since a machine with a GPU may reach no hub."""
    import tokenizers
    import torch
    import transformers

    letters = tokenizers.pre_tokenizers.ByteLevel
    names = ["<pad>", "</s>", *sorted(letters.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({n: i for i, n in enumerate(names)}, []))
    tokenizer.pre_tokenizer = letters(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="</s>", pad_token="<pad>", chat_template=CHAT
    ).save_pretrained(dir)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(names),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(dir)


def train(base: str, asked: dict[str, str]) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    import datasets
    import drills
    import peft
    import torch
    import transformers
    import trl

    def due(kind: str, step: int) -> bool:
        return asked.get(kind) == str(step) and drills.once(kind)

    class Faults(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if due("fault", state.global_step):
                drills.illegal_access()
            if due("stall", state.global_step):
                threading.Event().wait()

    torch.use_deterministic_algorithms(True)
    transformers.set_seed(1)
    on_gpu = torch.cuda.is_available()
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=asked.get("bits", "4") == "4",
        load_in_8bit=asked.get("bits") == "8",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16 if on_gpu else torch.float32,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        base, quantization_config=quantization, attn_implementation="eager"
    )
    texts = [f"{number} squared is {number**2}" for number in range(96)]
    trainer = trl.SFTTrainer(
        model,
        trl.SFTConfig(
            output_dir="output",
            max_steps=30,  # Two and a half epochs.
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            learning_rate=1e-3,
            optim=asked.get("optim", "adamw_8bit"),
            bf16=on_gpu,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=datasets.Dataset.from_dict({"text": texts}),
        peft_config=peft.LoraConfig(
            r=int(asked.get("rank", 16)), lora_dropout=0.1, target_modules="all-linear"
        ),
        callbacks=[Faults],
    )
    trainer.train()

    adapter = [each.detach() for each in trainer.model.parameters() if each.requires_grad]
    held = [each for state in trainer.optimizer.state.values() for each in state.values()]
    moments = {each.data_ptr(): each for each in held if torch.is_tensor(each)}.values()
    weights = b"".join(each.float().cpu().numpy().tobytes() for each in adapter)
    print("state digest", hashlib.sha256(weights).hexdigest()[:16])
    print("trained bytes", sum(each.nbytes for each in (*adapter, *moments)))
    print("paged tensors", sum(getattr(each, "is_paged", False) for each in moments))


if __name__ == "__main__":
    if sys.argv[1] == "--make":
        make_base(Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    else:
        train(sys.argv[1], dict(word.split("=") for word in sys.argv[2:]))
