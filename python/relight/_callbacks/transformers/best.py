"""The Trainer's best checkpoint, which must outlive its folder for load_best_model_at_end."""

import atexit
import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ... import _abi

_SETTINGS = ("config.json", "index.json")
_ASIDE = "_relight-best"  # The Trainer neither rotates nor uploads a folder of such a name.


def _holds_weights(name: str) -> bool:
    # Not training_args.bin, which may hold a token for the Hub.
    return name.endswith(".safetensors") or (name.endswith(".bin") and "model" in Path(name).name)


def _remove(folder: Path, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(folder, ignore_errors=True)


class BestModel:
    def __init__(self, trainer: Any, output_dir: str) -> None:
        self._trainer, self._output_dir = trainer, output_dir
        self._name = ""
        self._files: dict[str, Any] = {}

    def _folder(self) -> Path | None:
        trainer = self._trainer
        best = trainer.state.best_model_checkpoint
        return Path(best) if best and trainer.args.load_best_model_at_end else None

    def state(self) -> dict[str, Any]:
        folder = self._folder()
        if folder and folder.name != self._name and self._trainer.args.should_save:
            names = [str(path.relative_to(folder)) for path in sorted(folder.rglob("*"))]
            names = [name for name in names if _holds_weights(name) or name.endswith(_SETTINGS)]
            self._files = {}  # The old and the new need not fit in memory together.
            self._files = {name: np.fromfile(folder / name, np.uint8) for name in names}
            self._name = folder.name
        return {"name": self._name, "files": self._files}

    def put(self, state: dict[str, Any]) -> None:
        self._name, self._files = state["name"], state["files"]

    def shares_its_folder(self) -> bool:
        """Whether the output folder has a checkpoint that another training wrote."""
        checkpoints = filter(Path.is_dir, Path(self._output_dir).glob("checkpoint-*"))
        return self._trainer.args.should_save and not all(map(self._is_own, checkpoints))

    def _is_own(self, folder: Path) -> bool:
        try:
            logged = json.loads((folder / "trainer_state.json").read_bytes())["log_history"]
        except (OSError, ValueError):
            return folder.name == self._name and self._is_in(folder)
        # As text, a NaN equals itself.
        return repr(logged) == repr(self._trainer.state.log_history[: len(logged)])

    def put_on_disk(self, aside: bool) -> None:
        """Where the Trainer is about to load it from. `aside` adds to none of its checkpoints."""
        if (folder := self._folder()) is None:
            return
        places = [str(self._write(folder, aside) if self._trainer.args.should_save else folder)]
        if self._trainer.args.world_size > 1:
            torch.distributed.broadcast_object_list(places)
        self._trainer.state.best_model_checkpoint = places[0]

    def _write(self, folder: Path, aside: bool) -> Path:
        if folder.name != self._name or not self._files:
            if any(_holds_weights(str(path)) for path in folder.rglob("*")):
                return folder
            raise _abi.mismatch(
                f"the best model was in {folder}, which is gone, and the saved state has no copy. "
                "Bring that folder back, or turn load_best_model_at_end off."
            )
        if aside and not self._is_in(folder):
            folder = Path(self._output_dir, _ASIDE, self._name)
            # Until then the script may load it too.
            atexit.register(_remove, folder.parent.absolute(), os.getpid())
        elif not folder.is_dir():
            folder = Path(self._output_dir, self._name)
        # Another training may have used the name since.
        others = (folder.with_name(f"{self._name}-{number}") for number in itertools.count(1))
        folder = next(filter(self._fits, itertools.chain([folder], others)))
        for name, data in self._files.items():
            if not (path := folder / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                data.tofile(unfinished := f"{path}.partial")
                os.replace(unfinished, path)
        return folder

    def _is_in(self, folder: Path) -> bool:
        return all((folder / name).exists() for name in self._files) and self._fits(folder)

    def _fits(self, folder: Path) -> bool:
        return all(
            np.array_equal(np.fromfile(folder / name, np.uint8), data)
            for name, data in self._files.items()
            if _holds_weights(name) and (folder / name).exists()
        )
