"""Runs the examples through real faults. It imports no framework, since that takes seconds.

As a script, `drills.py EXAMPLE DIR` runs an example with one illegal access in its validation.
"""

import ctypes
import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import relight
from relight import _abi

REPOSITORY = Path(__file__).resolve().parents[3]
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}


def script(example: str) -> Path:
    return REPOSITORY / "examples" / example / "train.py"


def load(example: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{example}_example", script(example))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def output_of(*command: object, cwd: Path, **variables: str) -> str:
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    print(f"$ {done.args} {variables}\n{done.stdout}")
    assert done.returncode == 0
    return done.stdout


def digest_of(*command: object, cwd: Path, **variables: str) -> str:
    [digest] = re.findall(r"state digest (\w+)", output_of(*command, cwd=cwd, **variables))
    return str(digest)


def faults_in(dir: Path) -> list[dict[str, Any]]:
    status = json.loads(output_of(_abi.command(), "status", "--json", dir, cwd=dir))
    assert status["state"] == "finished"
    return list(status["faults"])


def illegal_access() -> None:
    if sys.modules["torch"].cuda.is_available():
        sys.path.append(str(REPOSITORY / "tests/gpu/scripts"))
        importlib.import_module("illegal_access").cause()
    else:
        ctypes.memset(16, 0, 4)


def _train_with_a_fault_in_validation(name: str, dir: Path) -> str:
    example, fired = load(name), dir.with_name(f"{dir.name}.fired")
    if name == "lightning":
        owner, method = example.Classifier, "on_validation_batch_start"
    else:
        owner, method = example.transformers.Trainer, "prediction_step"
    original = getattr(owner, method)

    def faulty(self: Any, *arguments: Any, **named: Any) -> Any:
        step = self.global_step if name == "lightning" else self.state.global_step
        if step > 13 and not fired.exists():
            fired.touch()
            illegal_access()
        return original(self, *arguments, **named)

    faulty.__signature__ = inspect.signature(original)  # Lightning reads it.
    setattr(owner, method, faulty)
    return str(example.train(dir))


if __name__ == "__main__":
    relight.supervise()
    print("state digest", _train_with_a_fault_in_validation(sys.argv[1], Path(sys.argv[2])))
