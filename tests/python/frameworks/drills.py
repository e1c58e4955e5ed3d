"""`drills.py EXAMPLE DIR` runs a framework's example with one illegal access in its validation."""

import ctypes
import inspect
import runpy
import sys
from pathlib import Path
from typing import Any

import relight

REPOSITORY = Path(__file__).resolve().parents[3]
# What each framework would import only because it is installed. See startup/sitecustomize.py.
UNUSED = {"lightning": "scipy transformers", "huggingface": "datasets pandas peft pyarrow scipy"}


def load(example: str) -> dict[str, Any]:
    return runpy.run_path(str(REPOSITORY / "examples" / example / "train.py"))


def illegal_access() -> None:
    if sys.modules["torch"].cuda.is_available():
        runpy.run_path(str(REPOSITORY / "tests/gpu/illegal_access.py"))["cause"]()
    else:
        ctypes.memset(16, 0, 4)


def _train_with_a_fault_in_validation(name: str, dir: Path) -> str:
    example, fired = load(name), dir.with_name(f"{dir.name}.fired")
    if name == "lightning":
        owner, method = example["Classifier"], "on_validation_batch_start"
    else:
        owner, method = example["transformers"].Trainer, "prediction_step"
    original = getattr(owner, method)

    def faulty(self: Any, *arguments: Any, **named: Any) -> Any:
        step = self.global_step if name == "lightning" else self.state.global_step
        if step > 13 and not fired.exists():
            fired.touch()
            illegal_access()
        return original(self, *arguments, **named)

    faulty.__signature__ = inspect.signature(original)  # Lightning reads it.
    setattr(owner, method, faulty)
    return str(example["train"](dir))


if __name__ == "__main__":
    relight.supervise()
    print("state digest", _train_with_a_fault_in_validation(sys.argv[1], Path(sys.argv[2])))
