"""One rank of a framework's example under DDP: callback.py EXAMPLE DIR."""

import importlib
import os
import runpy
import sys
from pathlib import Path

import relight

PACKAGES = {"lightning": "lightning", "huggingface": "transformers"}

relight.supervise()
name, dir = sys.argv[1:]
example = runpy.run_path(str(Path(__file__).resolve().parents[3] / "examples" / name / "train.py"))
callback = importlib.import_module(f"relight.{PACKAGES[name]}").RelightCallback(dir)


def give(cls, **more):
    original = cls.__init__

    def init(*given, callbacks=(), **named):
        ours = {"callbacks": [*callbacks, callback]} if cls.__name__ == "Trainer" else {}
        original(*given, **named | more | ours)

    cls.__init__ = init


if name == "lightning":
    ddp = {"devices": int(os.environ["WORLD_SIZE"]), "strategy": "ddp", "accelerator": "cpu"}
    give(example["lightning"].Trainer, **ddp)
else:
    give(example["transformers"].TrainingArguments, use_cpu=True, ddp_backend="gloo")
    give(example["transformers"].Trainer)
os.chdir(Path(dir).parent)
digest = example["train"]()
os.write(1, f"\nrank {os.environ['RANK']} digest {digest}\n".encode())
