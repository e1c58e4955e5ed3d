"""One rank of a framework's example under DDP: callback.py EXAMPLE DIR."""

import os
import runpy
import sys
from pathlib import Path

import relight

relight.supervise()
name, dir = sys.argv[1:]
example = runpy.run_path(str(Path(__file__).resolve().parents[3] / "examples" / name / "train.py"))
if name == "lightning":
    owner, method = example["lightning"], "Trainer"
    more = {"devices": int(os.environ["WORLD_SIZE"]), "strategy": "ddp", "accelerator": "cpu"}
else:
    owner, method = example["transformers"].TrainingArguments, "__init__"
    more = {"use_cpu": True, "ddp_backend": "gloo"}
original = getattr(owner, method)
setattr(owner, method, lambda *given, **named: original(*given, **named | more))
digest = example["train"](Path(dir))
os.write(1, f"\nrank {os.environ['RANK']} digest {digest}\n".encode())
