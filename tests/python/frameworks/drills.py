"""`drills.py EXAMPLE` runs a framework's example, with two mishaps in its validations.

The first after step 13 has an illegal access. The first after step 30 stalls, for a test to kill it.
"""

import ctypes
import inspect
import runpy
import sys
import threading
from pathlib import Path
from typing import Any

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


def once(mishap: str) -> bool:
    """It leaves a file of that name as proof."""
    if (proof := Path(mishap)).exists():
        return False
    proof.touch()
    return True


def _train_with_mishaps(name: str) -> str:
    example = load(name)
    if name == "lightning":
        owner, method = example["Classifier"], "on_validation_batch_start"
    else:
        owner, method = example["transformers"].Trainer, "prediction_step"
    original = getattr(owner, method)

    def faulty(self: Any, *arguments: Any, **named: Any) -> Any:
        step = 2 * self.global_step if name == "lightning" else self.state.global_step
        if step > 13 and once("fault"):
            illegal_access()
        if step > 30 and once("stall"):
            threading.Event().wait()
        return original(self, *arguments, **named)

    faulty.__signature__ = inspect.signature(original)  # Lightning reads it.
    setattr(owner, method, faulty)
    return str(example["train"]())


if __name__ == "__main__":
    print("state digest", _train_with_mishaps(sys.argv[1]))
