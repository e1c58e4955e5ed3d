"""The hook that protects the trainers of an unedited script. `relight._unedited` does the work."""

from __future__ import annotations

import os
import sys

from . import imports, roll, seeds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# By module: the method of its Trainer through which each training goes, and who wraps it.
_TRAINERS = {
    "transformers.trainer": ("train", "transformers"),
    "lightning.pytorch.trainer.trainer": ("_run", "lightning"),
    "pytorch_lightning.trainer.trainer": ("_run", "lightning"),
}
_RANKS = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def install() -> None:
    """The same in every attempt, since a worker may be forked after it."""
    if roll.VARIABLE in os.environ:
        for name in _TRAINERS:
            imports.after(name, _wrap)


def begin() -> None:
    """Once in each process."""
    if roll.VARIABLE not in os.environ:
        return
    rank = next((os.environ[name] for name in _RANKS if name in os.environ), "0")
    process = f"python {_program()} {rank}"
    number = roll.sign(process)
    if number >= 0 and os.environ.get("_RELIGHT_SEEDS_SCRIPTS") == "1":
        seeds.use(int(os.environ["_RELIGHT_SEED"]), process, number)
    # Until it is known, the supervisor does not say that a failure will only be explained.
    for name in ("transformers", "trl", "lightning", "pytorch_lightning"):
        imports.before(name, lambda: roll.sign("framework"))
    for name in ("numpy", "torch", "datasets", "pandas"):
        imports.before(name, lambda: roll.sign("arrays"))


def _program() -> str:
    """Without its folder and its arguments, which may change while the run stays the same."""
    if sys.argv[0] == "-m":
        return sys.orig_argv[-len(sys.argv)]
    return os.path.basename(sys.argv[0])


def _wrap(module: Any) -> None:
    method, framework = _TRAINERS[module.__spec__.name]
    if (original := getattr(getattr(module, "Trainer", None), method, None)) is None:
        return

    @sys.modules["functools"].wraps(original)  # type: ignore[untyped-decorator]
    def wrapper(self: Any, *arguments: Any, **named: Any) -> Any:
        try:
            unedited = __import__(f"relight._unedited.{framework}", fromlist=["call"])
        except Exception as error:  # noqa: BLE001 - The script itself may well work.
            print(f"relight: this training is not protected: {error!r}", file=sys.stderr)
            if os.environ.get("RELIGHT_LIGHTNING") == "1":
                sys.exit(78)
        else:
            return unedited.call(original, self, *arguments, **named)
        return original(self, *arguments, **named)

    setattr(module.Trainer, method, wrapper)
