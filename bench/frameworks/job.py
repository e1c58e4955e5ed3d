"""What the benchmark asks of a worker, and the records that come back."""

import dataclasses
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

FULL_LAYERS = 54
_bytes_shown: dict[Path, int] = {}


@dataclasses.dataclass
class Job:
    folder: Path
    parts: list[str]
    tiny: bool
    batch: int
    repeats: int
    layers: int
    window: float  # Seconds of timed training on a full card; 0 for the part's own.

    @staticmethod
    def of_this_worker() -> "Job":
        folder = Path(sys.argv[1])
        return Job(folder, **json.loads((folder / "job.json").read_text()))

    def write(self) -> None:
        fields = {name: value for name, value in vars(self).items() if name != "folder"}
        (self.folder / "job.json").write_text(json.dumps(fields))

    def seconds(self, on_a_gpu: float) -> float:
        return on_a_gpu / 25 if self.tiny else on_a_gpu

    def record(self, kind: str, **fields: Any) -> None:
        # The monotonic clock is the same in every process.
        line = json.dumps({"kind": kind, "time": time.monotonic(), **fields})
        with open(self.folder / "records.jsonl", "a") as file:
            file.write(line + "\n")

    def records(self, kind: str) -> list[dict[str, Any]]:
        return [line for line in _lines(self.folder / "records.jsonl") if line["kind"] == kind]

    def events(self, kind: str) -> list[dict[str, Any]]:
        """Events of one kind from Relight's journal, each with its `unix_ms`."""
        journal = _lines(self.folder / "run/journal.jsonl")
        return [{"unix_ms": int(line["unix_ms"]), **line[kind]} for line in journal if kind in line]

    def show_logs(self) -> None:
        """Prints the lines of the records and of the journal that it has not printed yet."""
        for log in [*self.folder.glob("records.jsonl"), *self.folder.glob("run/journal.jsonl")]:
            text, shown = log.read_bytes(), _bytes_shown.get(log, 0)
            _bytes_shown[log] = whole = text.rfind(b"\n") + 1
            print(text[shown:whole].decode(), end="", file=sys.stderr, flush=True)


def _lines(path: Path) -> list[dict[str, Any]]:
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]  # The last may be half written.


def sync_tree(folder: Path) -> None:
    """Returns once everything in `folder` would survive a power loss."""
    for path in [*folder.rglob("*"), folder, folder.parent]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
